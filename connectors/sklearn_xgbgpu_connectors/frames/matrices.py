"""Dense and sparse matrices as one Arrow column, so that they slice and filter like any table."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from scipy import sparse

from ..source import MATRIX, Partition, Source

# A NumPy array or a SciPy sparse matrix.
Matrix: TypeAlias = Any


def as_source(name: str, partitions: tuple[Partition, ...], width: int, is_sparse: bool) -> Source:
    return Source(name, (MATRIX,), partitions, False, width, is_sparse)


def to_table(matrix: Matrix) -> pa.Table:
    """Wrap a numeric matrix. A C-ordered or CSR one is not copied."""
    if not sparse.issparse(matrix):
        cells = pa.array(np.ascontiguousarray(matrix, matrix.dtype.newbyteorder("=")).ravel())
        return pa.table({MATRIX: pa.FixedSizeListArray.from_arrays(cells, matrix.shape[1])})
    rows = sparse.csr_matrix(matrix)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    cells = pa.StructArray.from_arrays([rows.indices, rows.data], ["column", "value"])
    return pa.table({MATRIX: pa.LargeListArray.from_arrays(rows.indptr.astype(np.int64), cells)})


def from_batch(batch: pa.RecordBatch, width: int) -> Matrix:
    rows = batch[MATRIX]
    cells = rows.flatten()
    if pa.types.is_fixed_size_list(rows.type):
        return np.asarray(cells.to_numpy(zero_copy_only=False).reshape(len(rows), -1))
    offsets = rows.offsets.to_numpy()
    columns, values = (field.to_numpy(zero_copy_only=False) for field in cells.flatten())
    return sparse.csr_matrix((values, columns, offsets - offsets[0]), shape=(len(rows), width))
