"""The values of a tree's leaves, in a byte each."""

import math
from typing import NamedTuple

import numpy as np

# A code has 7 bits and a sign, so float32's 24 hold its product with a step exactly.
_LARGEST_CODE, _BITS_OF_A_STEP = 127, 17
# Below this, a step would lose bits to underflow.
_SMALLEST_VALUE = 1e-30
_ONE = np.float32(1)


class Leaves(NamedTuple):
    """The values are `codes`, which is leaves x classes, times `step`.

    Training rounds them to int8. Trees from before it did have wider codes, up to float32.
    """

    codes: np.ndarray
    step: np.float32 = _ONE

    @classmethod
    def rounded(cls, values: np.ndarray) -> "Leaves":
        """Round to 255 steps. The largest value gets the last, so rounding again finds the same."""
        largest = max(float(values.max()), -float(values.min()))
        if not math.isfinite(largest):
            return cls(values)
        step = _shortened(largest / _LARGEST_CODE) if largest > _SMALLEST_VALUE else _ONE
        steps = values * (_ONE / step)
        return cls(np.rint(steps, out=steps).astype(np.int8), step)

    @classmethod
    def exact(cls, values: np.ndarray) -> "Leaves":
        """Hold these very values: in bytes, if they were rounded to them."""
        leaves = cls.rounded(values)
        return leaves if np.array_equal(leaves.values, values) else cls(values)

    @classmethod
    def of_counts(cls, counts: np.ndarray, step: float) -> "Leaves":
        """Hold whole numbers of steps in the narrowest type."""
        largest = np.abs(counts).max()
        kind = np.int8 if largest < 2**7 else np.int16 if largest < 2**15 else np.float32
        return cls(counts.astype(kind), np.float32(step))

    @property
    def values(self) -> np.ndarray:
        return np.asarray(self.codes * self.step)

    def on_grid(self, step: float) -> "Leaves":
        """Round floats to multiples of `step`, a power of two. Integer codes stay as they are."""
        if self.codes.dtype.kind == "i":
            return self
        counts = np.rint(self.values.astype(float) / step)
        if np.abs(counts).max() < 2**15:
            return self.of_counts(counts, step)
        return Leaves(np.asarray(counts * step, np.float32))

    def scaled(self, factor: float) -> "Leaves":
        if self.codes.dtype == np.int8:
            return Leaves(self.codes, _shortened(float(self.step) * factor))
        return Leaves(self.values * np.float32(factor))


def _shortened(step: float) -> np.float32:
    fraction, exponent = math.frexp(step)
    return np.float32(math.ldexp(round(fraction * 2**_BITS_OF_A_STEP), exponent - _BITS_OF_A_STEP))
