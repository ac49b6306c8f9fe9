"""The two-sample Cramér-von Mises test with ties. See kernels/ranks/d3e.py for `pooled`, `own` and D.

With w_j the share of cells at the j-th value and H_j their cumulative share, the statistic is N S / (n m) for
S = sum w_j D_j^2. Under permutation S tends to a multiple of Q = sum w_j B(H_j)^2, for a Brownian bridge B.
S is standardised by its exact mean and variance and referred to Q, as Anderson did for untied values.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.ranks.hypergeometric import log_both_tails
from sigemd_dask.kernels.ranks.stretches import Merged, Reference, double_sums, is_stretch, single_sums
from sigemd_dask.kernels.runtime.compiling import inlined_kernel, lean_kernel

# Neighbouring values are lumped up to this share of the cells, which moves Q's tail by under 0.1% a decade.
LUMP = 1 / 48
LUMP_ROOM = 4 * 48 + 8
NODES = 16


class Ties(NamedTuple):
    """All that the null needs of the pooled values."""

    a: float  # as in `describe_ties`
    b: float
    c: float
    leverage: float  # the weight of the zeros' D^2 in S
    limit_mean: float  # of Q
    limit_variance: float
    root: float  # one over Q's largest eigenvalue
    lumps: int  # their number


class _Terms(NamedTuple):
    """Sums over the values of one place, in the notation of `describe_ties`."""

    w: float
    wh: float
    whg: float
    wgg: float
    whh: float
    skew: float  # of w H (G - H)
    b: float  # from the pairs of its own values
    c: float


@inlined_kernel
def _terms_of_value(w: float, h: float, g: float) -> _Terms:
    whg, wgg, whh, skew = w * h * g, w * g * g, w * h * h, w * h * (g - h)
    return _Terms(w=w, wh=w * h, whg=whg, wgg=wgg, whh=whh, skew=skew, b=wgg * whh, c=wgg * skew + whg * whh)


@inlined_kernel
def _terms_of_stretch(merged: Merged, reference: Reference, j: int) -> _Terms:
    """N G is the reference's cells above a value plus the group's. H^2 = 1 - 2 G + G^2; H (G - H) = 3 G - 1 - 2 G^2."""
    start, stop = merged.reference_starts[j], merged.reference_starts[j + 1]
    group_above, share = float(merged.own[-1] - merged.own[j]), 1 / merged.pooled[-1]
    single = single_sums(reference, start, stop, group_above)
    w, wg, wgg = single[0] * share, single[1] * share**2, single[2] * share**3
    with_g, with_gg = double_sums(reference, start, stop, group_above)
    hh_g = (with_g[0] - share * (2 * with_g[1] - share * with_g[2])) * share**3
    hh_gg = (with_gg[0] - share * (2 * with_gg[1] - share * with_gg[2])) * share**4
    skew_gg = (share * (3 * with_gg[1] - 2 * share * with_gg[2]) - with_gg[0]) * share**4
    whh, skew = w - 2 * wg + wgg, 3 * wg - w - 2 * wgg
    return _Terms(w=w, wh=w - wg, whg=wg - wgg, wgg=wgg, whh=whh, skew=skew, b=hh_gg, c=skew_gg + hh_g - hh_gg)


@lean_kernel
def describe_ties(merged: Merged, reference: Reference, lumps: np.ndarray) -> Ties:
    """`lumps` receives the weight and position of each lump in turn.

    With G = 1 - H, and over all j <= k, with each j < k counted twice:

        A = sum w H G
        B = sum sum w_j w_k (H_j G_k)^2
        C = sum sum w_j w_k (H_j (1 - 2 H_j) G_k^2 + H_j^2 H_k G_k).
    """
    pooled, share = merged.pooled, 1 / merged.pooled[-1]
    a = b = c = squares = skews = leverage = weight = moment = 0.0
    count, previous = 0, 0
    for j in range(len(pooled)):
        if is_stretch(merged, j):
            terms = _terms_of_stretch(merged, reference, j)
        else:
            terms = _terms_of_value((pooled[j] - previous) * share, pooled[j] * share, (pooled[-1] - pooled[j]) * share)
        previous = pooled[j]
        a += terms.whg
        b += terms.b + 2 * squares * terms.wgg
        c += terms.c + 2 * (skews * terms.wgg + squares * terms.whg)
        squares, skews, leverage = squares + terms.whh, skews + terms.skew, leverage + terms.wgg
        if weight > 0 and weight + terms.w > LUMP:
            lumps[2 * count], lumps[2 * count + 1] = weight, moment / weight
            count, weight, moment = count + 1, 0.0, 0.0
        weight, moment = weight + terms.w, moment + terms.wh
    lumps[2 * count], lumps[2 * count + 1] = weight, min(moment / weight, 1.0)
    count += 1
    if b == 0:
        return Ties(a=a, b=b, c=c, leverage=0.0, limit_mean=0.0, limit_variance=0.0, root=0.0, lumps=count)

    mean = variance = squares = 0.0
    for lump in range(count):
        w, h = lumps[2 * lump], lumps[2 * lump + 1]
        mean += w * h * (1 - h)
        variance += 2 * w * (1 - h) * (1 - h) * (2 * squares + w * h * h)
        squares += w * h * h
    detected = (pooled[-1] - pooled[0]) * share
    leverage, root = leverage / (detected * detected), _first_root(lumps, count)
    return Ties(a=a, b=b, c=c, leverage=leverage, limit_mean=mean, limit_variance=variance, root=root, lumps=count)


@lean_kernel
def cramer_von_mises(merged: Merged, reference: Reference, ties: Ties, lumps: np.ndarray) -> tuple[float, float, float]:
    """The statistic, its log p-value by the limit, and the log p-value that the zeros alone would give it."""
    pooled, own, a, b, c = merged.pooled, merged.own, ties.a, ties.b, ties.c
    cells, n = float(pooled[-1]), float(own[-1])
    m, fraction = cells - n, n / cells
    gap = own[0] - pooled[0] * fraction
    total = pooled[0] * gap * gap
    for j in range(1, len(pooled)):
        if is_stretch(merged, j):  # where D = n / N (T + shift), for the reference's T cells above a value
            start, stop, shift = merged.reference_starts[j], merged.reference_starts[j + 1], (own[j] - n) * m / n
            total += single_sums(reference, start, stop, shift)[2] * fraction * fraction
        else:
            gap = own[j] - pooled[j] * fraction
            total += (pooled[j] - pooled[j - 1]) * gap * gap
    observed = total / cells

    # The second and fourth moments of sums drawn without replacement.
    mean = n * m * a / (cells - 1)
    fourth = (cells * (cells + 1) - 6 * n * m) * c + (n - 1) * (m - 1) * cells * (a * a + 2 * b)
    variance = n * m * fourth / ((cells - 1) * (cells - 2) * (cells - 3)) - mean * mean
    if b == 0 or variance <= 1e-9 * mean * mean:
        return total / (n * m), 0.0, 0.0
    x = ties.limit_mean + (observed - mean) * math.sqrt(ties.limit_variance / variance)
    log_p = _log_tail(x, ties.root, lumps, ties.lumps) if x > 1e-6 * ties.limit_mean else 0.0
    # A rare gene's S is nearly leverage x D_0^2, whose skewed and lumpy tail the limit would miss.
    floor = log_both_tails(math.sqrt(observed / ties.leverage) - 0.5, pooled[-1], pooled[-1] - pooled[0], own[-1])
    return total / (n * m), log_p, floor


@lean_kernel
def _first_root(lumps: np.ndarray, count: int) -> float:
    """One over Q's largest eigenvalue, by Newton's steps, which rise to the first root of a real-rooted polynomial.

    That polynomial is det(1 - z K) = u(1), where u(0) = 0, u'(0) = 1 and u' drops by z w u at each lump.
    """
    z = 0.0
    for _ in range(50):
        u, slope, du, dslope, at = 0.0, 1.0, 0.0, 0.0, 0.0
        for lump in range(count):
            w, h = lumps[2 * lump], lumps[2 * lump + 1]
            u, du, at = u + slope * (h - at), du + dslope * (h - at), h
            slope, dslope = slope - z * w * u, dslope - w * (u + z * du)
        step = (u + slope * (1 - at)) / (du + dslope * (1 - at))
        z -= step
        if abs(step) < 1e-9 * z:
            break
    return z


@lean_kernel
def _log_tail(x: float, root: float, lumps: np.ndarray, count: int) -> float:
    """log P(Q > x), inverting its Laplace transform (1 - det(1 + 2 s K)^(-1/2)) / s.

    The contour is Weideman and Trefethen's parabola, drawn around the first singularity so that the
    relative error stays small however far out x is.
    """
    total = 0.0
    for node in range(NODES // 2):
        angle = (node + 0.5) * 2 * math.pi / NODES
        point = NODES * complex(0.1309 - 0.1194 * angle * angle, 0.25 * angle)
        s = point * (1 / x) - root / 2
        u, slope, at, turns = 0j, 1 + 0j, 0.0, 0
        for lump in range(count + 1):
            w, h = (lumps[2 * lump], lumps[2 * lump + 1]) if lump < count else (0.0, 1.0)
            moved = u + slope * (h - at)
            turns += u.imag > 0 and moved.imag <= 0  # the square root needs the whole phase
            u, at = moved, h
            slope += 2 * w * s * u
        phase = math.atan2(u.imag, u.real) + 2 * math.pi * turns
        transform = (1 - cmath.rect(abs(u) ** -0.5, -phase / 2)) * s.conjugate() * (1 / abs(s) ** 2)
        total += (cmath.rect(math.exp(point.real), point.imag) * transform * complex(-0.2388 * angle, 0.25)).imag
    return min(math.log(2 * total / x) - root * x / 2, 0.0)
