"""Columns of equally long lists of numbers, such as embeddings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sklearn_xgbgpu_connectors.errors import DataError

from . import values

# The trees get the numbers of a vector up to this long. They add nothing to an embedding's.
WIDEST_FOR_TREES = 128


def width_of(array: pa.Array) -> int:
    """Of the first vector that has any numbers, or 0."""
    lengths = lengths_of(array)
    return int(lengths[(lengths > 0).argmax()])


def as_matrix(array: pa.Array, width: int, name: str, where: str) -> np.ndarray:
    """Rows x width in float32. A null or empty cell is all NaN."""
    what = f"Column {name!r} in {where}"
    matrix = np.full((len(array), width), np.nan, np.float32)
    if (family := values.family_of(array, what)) is None:
        return matrix
    if family != values.VECTOR:
        raise DataError(
            f"Column {name!r} was {values.VECTOR} in training but is {family} in {where} (first "
            f"value {values.first_value(array)}). Pass lists of {width} numbers."
        )
    lengths = lengths_of(array)
    if len(others := lengths[(lengths > 0) & (lengths != width)]):
        raise unequal_lengths(what, width, others[0])
    numbers = values.as_numbers(pc.list_flatten(_lists(array)))
    if (at := values.first_infinite(numbers)) is not None:
        raise values.infinity_error(name, numbers[at], where)
    matrix[lengths > 0] = numbers.reshape(-1, width or 1)
    return matrix


def unequal_lengths(what: str, width: int, other: int) -> ValueError:
    return DataError(
        f"{what} has a vector of {other:,} numbers, where others have {width:,}. Make them all "
        "with one encoder, or pad them to one length."
    )


def _lists(array: pa.Array) -> pa.Array:
    """pandas, Ray and Arrow wrap tensors in types of their own."""
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def lengths_of(array: pa.Array) -> np.ndarray:
    return np.asarray(pc.list_value_length(_lists(array)).fill_null(0))
