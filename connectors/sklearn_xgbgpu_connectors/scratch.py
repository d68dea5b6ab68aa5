"""Rows that are kept in temporary files."""

import errno
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any


@contextmanager
def explaining_a_full_disk() -> Iterator[None]:
    """Name the folder and the remedy when a write finds no room. Other errors pass."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        fix = "Point TMPDIR at a disk with more room"
        if error.errno == errno.EFBIG:
            fix += " for one file, or raise `ulimit -f`"
        raise OSError(
            f"Cannot write temporary rows to {tempfile.gettempdir()!r}: "
            f"{os.strerror(error.errno)}. {fix}."
        ) from error


@dataclass(frozen=True, eq=False)
class ParcelFile:
    """Parcels in an open file. If it has no name, the system removes it even after a kill."""

    descriptor: int
    places: dict[str, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def temporary(cls) -> "ParcelFile":
        """Make one whose file lasts as long as something refers to it."""
        file = tempfile.TemporaryFile(prefix="sklearn_xgbgpu-")  # noqa: SIM115
        weakref.finalize(parcels := cls(file.fileno()), file.close)
        return parcels

    def put(self, key: str, data: Any) -> None:
        with explaining_a_full_disk(), open(self.descriptor, "ab", closefd=False) as file:
            place = file.tell(), file.write(data)
        self.places[key] = place

    def get(self, key: str) -> bytes:
        offset, size = self.places[key]
        return os.pread(self.descriptor, size, offset)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the parcels as a dict, since another process cannot open the file."""
        return dict, ({key: self.get(key) for key in self.places},)
