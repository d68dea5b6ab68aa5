"""Digests of a table, by which a checkpoint knows its rows. They are part of the file format."""

import hashlib
from collections.abc import Collection
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from sklearn_xgbgpu_connectors.frames import matrices

from .._backends.base import Session, Workspace
from . import names, values, vectors
from .block import Block
from .profile import Profile
from .spool import Share, Spool


class Digests(NamedTuple):
    """Of all cells, with numbers as floats, and of the exact categories and labels."""

    cells: str
    categories: str


def digests_of(session: Session, spool: Spool, profile: Profile) -> Digests:
    rounded = [
        position
        for position, column in enumerate(profile.columns.values())
        if column.categories is not None and column.family not in (values.TEXT, values.BYTES)
    ]

    def hashes_of(block: Block) -> tuple[np.ndarray, np.ndarray]:
        return _cell_hashes(block), _category_hashes(block, rounded)

    def of_share(workspace: Workspace, share: Share) -> list[list[bytes]]:
        found, hashed = [], share.map(workspace, hashes_of)
        for _partition, parts in groupby(share.parts, lambda part: part.partition):
            digests = hashlib.sha256(), hashlib.sha256()
            for _part in parts:
                for digest, hashes in zip(digests, next(hashed), strict=True):
                    digest.update(hashes.data)
            found.append([digest.digest() for digest in digests])
        return found

    by_kind = zip(*chain.from_iterable(spool.run(session, of_share)), strict=True)
    return Digests(*(hashlib.sha256(b"".join(each)).hexdigest() for each in by_kind))


def _cell_hashes(block: Block) -> np.ndarray:
    hashes, roles = np.zeros(len(block), np.uint64), block.roles
    for name in roles.columns:
        array = block.column(name)
        if roles.matrix_width is not None and name in roles.features:
            matrix = matrices.from_batch(block.batch(), roles.matrix_width)
            matrix = sparse.csr_matrix(matrix, dtype=float)
            mix = np.sqrt(np.arange(2.0, roles.matrix_width + 2))
            matrix.data = np.nan_to_num(matrix.data, nan=np.pi)
            own = pd.util.hash_array(matrix @ mix)
        elif (family := values.family_of(array, name)) in (values.TEXT, values.BYTES):
            own = _text_hashes(array)
        elif family == values.VECTOR:
            matrix = vectors.as_matrix(array, vectors.width_of(array), name, "X").view(np.uint32)
            mix = np.arange(1, 2 * matrix.shape[1], 2, dtype=np.uint32)
            cells = (matrix * mix).sum(axis=1, dtype=float)
            cells[np.asarray(array.is_null())] = np.nan  # as in a batch where all are null
            own = pd.util.hash_array(cells)
        else:
            is_empty = array.null_count == len(array)
            own = pd.util.hash_array(values.as_numbers(pa.nulls(len(array)) if is_empty else array))
        hashes = hashes * np.uint64(1_000_003) + own
    return hashes


def _category_hashes(block: Block, positions: Collection[int]) -> np.ndarray:
    hashes = _text_hashes(block.labels)
    for position in positions:
        array = values.decoded(block.feature(position))
        hashes += _text_hashes(array) * np.uint64(2 * position + 3) * np.asarray(array.is_valid())
    return hashes


def _text_hashes(array: pa.Array) -> np.ndarray:
    distinct, indices = values.values_and_indices(array)
    cells = np.array([*names.as_text(distinct).to_pylist(), None], object)
    return np.asarray(pd.util.hash_array(cells)[indices])
