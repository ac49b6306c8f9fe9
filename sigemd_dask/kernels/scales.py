"""The one conversion from the scale of an input to the linear scale."""

import math

import numpy as np

from sigemd_dask.kernels.compiling import kernel

LOG_SCALES = ("log1p", "log2")
_MEMO_SLOTS = 4096
_SLOTS_PER_LOG_UNIT = 256.0


def to_linear(values: np.ndarray, scale: str) -> np.ndarray:
    """Non-negative values as float64 on the linear scale: e^x - 1 for "log1p", 2^x - 1 for "log2", else x."""
    linear = np.array(values, np.float64, order="C")
    if scale in LOG_SCALES:
        _undo_logarithm(linear.reshape(-1), scale == "log2", np.zeros((_MEMO_SLOTS, 2)))
    return linear


@kernel
def _undo_logarithm(values: np.ndarray, base_two: bool, memo: np.ndarray) -> None:
    # A cell holds a few dozen distinct values, so remembering them spares nearly every exponential.
    for entry in range(len(values)):
        value = values[entry]
        slot = int(value * _SLOTS_PER_LOG_UNIT) & (_MEMO_SLOTS - 1)
        if memo[slot, 0] != value:
            memo[slot, 0] = value
            memo[slot, 1] = 2.0**value - 1.0 if base_two else math.expm1(value)
        values[entry] = memo[slot, 1]
