"""Rows that are kept in temporary files."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def explaining_a_full_disk() -> Iterator[None]:
    """Other errors pass as they are, because they may come from where the rows are read."""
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
