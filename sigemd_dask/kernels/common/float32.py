"""Elementary functions for vectors of float32, which take a quarter of the time of those in float64.

Seven digits are plenty for a p-value. A formula that uses them must not subtract sums that are nearly equal.
"""

import math

import numpy as np

from sigemd_dask.kernels.runtime.compiling import inlined_kernel, lean_kernel
from sigemd_dask.kernels.runtime.lanes import Lanes, convert, fused, in_every_lane, reinterpret, where

# Between two plain numbers, `where` would choose a float64.
ZERO, ONE, INFINITY = np.float32(0), np.float32(1), np.float32(np.inf)
# It can be multiplied by itself and stay a normal number.
TINY = 1e-18
LARGEST_EXPONENT = 80.0
_LOG_2 = math.log(2)
# Adding this rounds a float to a whole number, which then lies in its last bits as an exponent.
_ROUNDING = 2.0**23 + 127
_BITS_OF_ROOT_HALF = int(np.float32(math.sqrt(0.5)).view(np.int32))


@inlined_kernel
def zeros() -> Lanes:
    return in_every_lane(ZERO)


@inlined_kernel
def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """2^k and e^r - 1, where x = k log(2) + r and |r| <= log(2) / 2. x is clamped to LARGEST_EXPONENT either way."""
    x = min(max(x, -LARGEST_EXPONENT), LARGEST_EXPONENT)
    shifted = fused(x, 1 / _LOG_2, _ROUNDING)
    r = fused(shifted - _ROUNDING, -_LOG_2, x)
    series = fused(fused(fused(fused(1 / 720, r, 1 / 120), r, 1 / 24), r, 1 / 6), r, 1 / 2)
    return reinterpret(reinterpret(shifted, np.int32) << 23, np.float32), fused(series, r * r, r)


@inlined_kernel
def exp(x: Lanes) -> Lanes:
    power, rest = _split_exp(x)
    return fused(power, rest, power)


@inlined_kernel
def expm1(x: Lanes) -> Lanes:
    power, rest = _split_exp(x)
    return fused(power, rest, power - 1)


@inlined_kernel
def _log(x: Lanes, less_one: Lanes) -> Lanes:
    """log(2^k m) = k log(2) + 2 atanh((m - 1) / (m + 1)), with m within a factor of sqrt(2) of 1."""
    bits = reinterpret(x, np.int32)
    # The added bits keep k + 127 positive, since a shift fills in zeros.
    k = ((bits + ((127 << 23) - _BITS_OF_ROOT_HALF)) >> 23) - 127
    rest = where(k == 0, less_one, reinterpret(bits - (k << 23), np.float32) - 1)
    s = rest / (rest + 2)
    series = fused(fused(fused(2 / 7, s * s, 2 / 5), s * s, 2 / 3), s * s, 2.0)
    return fused(convert(k, np.float32), _LOG_2, s * series)


@inlined_kernel
def log(x: Lanes) -> Lanes:
    """For a positive x that is not subnormal."""
    return _log(x, x - 1)


@inlined_kernel
def log1p(x: Lanes) -> Lanes:
    return _log(1 + x, x)


@lean_kernel
def log_normal_tail(z: Lanes) -> Lanes:
    """log P(Z > z), to 0.3% of the smaller tail: Boerjesson and Sundberg's approximation of Mills' ratio."""
    ratio = 0.3989422804014327 / fused(0.661, abs(z), 0.339 * math.sqrt(fused(z, z, 5.51)))
    return where(z >= 0, log(ratio) - z * z / 2, log(1 - ratio * exp(-z * z / 2)))


@lean_kernel
def log_add(a: Lanes, b: Lanes) -> Lanes:
    """log(e^a + e^b)"""
    larger = max(a, b)
    return where(larger > -math.inf, larger + log1p(exp(-abs(a - b))), larger)
