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

    Training rounds them to int8. The trees of formats 1 and 2 have float32, and a step of 1.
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

    @property
    def values(self) -> np.ndarray:
        return np.asarray(self.codes * self.step)

    def scaled(self, factor: float) -> "Leaves":
        if self.codes.dtype == np.int8:
            return Leaves(self.codes, _shortened(float(self.step) * factor))
        return Leaves(self.values * np.float32(factor))


def _shortened(step: float) -> np.float32:
    fraction, exponent = math.frexp(step)
    return np.float32(math.ldexp(round(fraction * 2**_BITS_OF_A_STEP), exponent - _BITS_OF_A_STEP))
