"""Elementary functions for inner loops. `exp`, `log` and `log1p` call no library, so they take vectors too."""

import math

import numpy as np

from sigemd_dask.kernels.runtime.compiling import inlined_kernel, lean_kernel
from sigemd_dask.kernels.runtime.lanes import Lanes, convert, fused, reinterpret, where

LOG_2 = math.log(2)
LOG_2PI = math.log(2 * math.pi)
# Adding this rounds a float to a whole number, which then lies in its last bits.
_ROUNDING = 2.0**52
_LOG_FACTORIALS = np.array([math.lgamma(n + 1) for n in range(1024)])


@inlined_kernel
def exp(x: Lanes) -> Lanes:
    """e^x = 2^k e^r with |r| <= log(2)/2, to 1e-13, for x clamped to +-700."""
    x = min(max(x, -700.0), 700.0)
    shifted = fused(x, 1 / LOG_2, _ROUNDING + 1023)
    r = fused(shifted - (_ROUNDING + 1023), -LOG_2, x)
    r2 = r * r
    even = fused(fused(fused(fused(fused(1 / 3628800, r2, 1 / 40320), r2, 1 / 720), r2, 1 / 24), r2, 1 / 2), r2, 1.0)
    odd = fused(fused(fused(fused(fused(1 / 39916800, r2, 1 / 362880), r2, 1 / 5040), r2, 1 / 120), r2, 1 / 6), r2, 1.0)
    return fused(r, odd, even) * reinterpret(reinterpret(shifted, np.int64) << 52, np.float64)


@inlined_kernel
def log1p(x: Lanes) -> Lanes:
    """log(1 + x) for 0 <= x <= 1, to 1e-13: 2 atanh(x / (2 + x)), with 1 + x halved when it is over sqrt(2)."""
    halved = x > 0.4142
    s = where(halved, x - 1, x) / (x + where(halved, 3.0, 2.0))
    q = s * s
    series = fused(fused(fused(1 / 15, q, 1 / 13), q, 1 / 11), q, 1 / 9)
    series = fused(fused(fused(fused(series, q, 1 / 7), q, 1 / 5), q, 1 / 3), q, 1.0)
    return fused(2 * s, series, where(halved, LOG_2, 0.0))


@inlined_kernel
def log(x: Lanes) -> Lanes:
    """log(2^k m) = k log(2) + log(m) with 1 <= m < 2, for a positive x that is not subnormal."""
    bits = reinterpret(x, np.int64)
    mantissa = reinterpret(bits & (2**52 - 1) | (1023 << 52), np.float64)
    return convert((bits >> 52) - 1023, np.float64) * LOG_2 + log1p(mantissa - 1)


@lean_kernel
def log_factorial(n: int) -> float:
    if n < len(_LOG_FACTORIALS):
        return _LOG_FACTORIALS[n]
    return (n + 0.5) * math.log(n) - n + LOG_2PI / 2 + (1 - 1 / (30.0 * n * n)) / (12 * n)


@lean_kernel
def log_choose(n: int, k: int) -> float:
    return log_factorial(n) - log_factorial(k) - log_factorial(n - k)


@lean_kernel
def log_add(a: float, b: float) -> float:
    """log(e^a + e^b)"""
    larger = max(a, b)
    return larger if larger == -math.inf else larger + math.log1p(math.exp(-abs(a - b)))


@inlined_kernel
def scramble(state: int) -> int:
    """The next state of a stream of 64 random bits: SplitMix64's step and finaliser."""
    z = np.uint64(state) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(z ^ (z >> np.uint64(31)))  # type: ignore[return-value]


@inlined_kernel
def uniform(state: int) -> float:
    """A state's top 53 bits as a number in [0, 1)."""
    return np.int64(np.uint64(state) >> np.uint64(11)) * 2.0**-53
