"""A place that rows are written to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import pyarrow as pa

from ..errors import DataError
from ..source import Source

# Gives the rows in this schema, as often as asked. A column that they lack is null.
Rows = Callable[[pa.Schema], pa.RecordBatchReader]


class Target(ABC):
    name: str
    exists: bool
    # The columns of a table that exists. It keeps them, whatever the mode.
    schema: pa.Schema | None = None

    @abstractmethod
    def write(self, rows: Rows, schema: pa.Schema, overwrite: bool) -> None:
        """Add the rows, whose own schema this is. Readers see all of them or none."""

    def check(self, columns: Sequence[str], mode: str) -> None:
        """Refuse what can be refused before any row is read."""
        if self.exists and mode == "error":
            raise FileExistsError(
                f"{self.name} exists already. Pass `mode='append'` or `mode='overwrite'`."
            )
        if self.schema and (lacking := [c for c in columns if c not in self.schema.names]):
            raise DataError(
                f"{self.name} lacks the columns {lacking}: it has {self.schema.names}. Add them "
                "to it, or write to a new table."
            )

    def check_apart(
        self, source: Source, features: Sequence[str], written: Sequence[str], overwrite: bool
    ) -> None:
        """Refuse the table of the rows. Its columns tell, since a query or a frame has no path."""
        held = self.schema.names if self.schema else []
        lost = [n for n in held if n not in written and (overwrite or n in source.columns)]
        if lost and set(features) <= set(held):
            raise DataError(
                f"{self.name} holds the rows to predict for, and the new ones would lack {lost}. "
                "Write to another table."
            )


def portable(schema: pa.Schema, is_lacked: Callable[..., bool] = pa.types.is_null) -> pa.Schema:
    """Choose types for a new table that most formats have. One that this one lacks becomes text."""
    kinds = (pa.string() if is_lacked(kind) else kind for kind in map(_portable, schema.types))
    return pa.schema(zip(schema.names, kinds, strict=True))


def _portable(kind: pa.DataType) -> pa.DataType:
    if kind == pa.uint64():
        return pa.decimal128(20)
    if pa.types.is_unsigned_integer(kind):
        return pa.int64()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    return pa.string() if kind in (pa.null(), pa.large_string()) else kind
