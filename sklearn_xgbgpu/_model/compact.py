"""The body of a compact file: XGBoost's document with rounded vector leaves, compressed."""

import numpy as np
import pyarrow as pa

from .._trees.document import Document

_FEWEST_STEPS = 256
_MOST_COUNT = 2.0**62  # what int64 holds, with a bit for the sign


def steps_per_unit(n_trees: int) -> int:
    """Choose the grid on which a leaf moves by 1/512 at most, and a sum over all trees by 1/2.

    With a power of two, float32 holds every rounded value exactly, and a finer grid has all the
    points of a coarser one. So rounding again changes nothing, even after more trees were added.
    """
    return 1 << (max(n_trees, _FEWEST_STEPS) - 1).bit_length()


def packed(model: bytearray) -> bytes:
    """Compress a stock UBJSON model. Scalar leaves are a small part of theirs, and stay exact."""
    document = Document.read(model)
    document.root["steps_per_unit"] = steps = steps_per_unit(len(document.trees))
    for tree in document.trees:
        if "leaf_weights" in tree:
            counts = np.rint(tree["leaf_weights"].astype(np.float64) * steps)
            if np.abs(counts).max() < _MOST_COUNT:
                tree["leaf_weights"] = _to_planes(counts.astype(np.int64))
    return bytes(pa.compress(document.to_bytes(), "zstd", asbytes=True))


def unpacked(body: bytes | bytearray) -> bytearray:
    """Give the stock UBJSON model back."""
    document = Document.read(pa.input_stream(pa.py_buffer(body), compression="zstd").read())
    step = np.float32(1 / document.root.pop("steps_per_unit"))
    for tree in document.trees:
        if isinstance(planes := tree.get("leaf_weights"), list):
            tree["leaf_weights"] = _from_planes(planes).astype(np.float32) * step
    return document.to_bytes()


def _to_planes(counts: np.ndarray) -> list[np.ndarray]:
    """Gather every number's lowest byte, then the next, as far as any has one.

    The sign goes into the lowest bit. Small numbers then leave the higher planes at zero, which
    compresses to nearly nothing.
    """
    folded = (counts << 1) ^ (counts >> 63)
    n_bits = int(folded.max()).bit_length() or 1
    return [(folded >> shift).astype(np.uint8) for shift in range(0, n_bits, 8)]


def _from_planes(planes: list[np.ndarray]) -> np.ndarray:
    folded = np.zeros(len(planes[0]), np.int64)
    for plane in reversed(planes):
        folded <<= 8
        folded |= plane
    return (folded >> 1) ^ -(folded & 1)
