"""The test of shape: do the sides still differ once the change of the mean is taken out?

If a gene's true rate is only multiplied, thinning the higher side to the lower side's mean makes the sides alike, and
so gives them the same share of zeros. A cell of count x that keeps each count with the chance t becomes a zero
with the chance h = (1 - t)^x, so nothing need be drawn. Deep cells are thinned further, to where the gene's mean
count is small, since only there do zeros tell how the counts are spread.

Data with little counting noise changes its mean by scaling, not by thinning: x becomes s x, and h is (1 - t)^(s x).
Both are a change of the mean alone, so only a difference that lies outside what either would give counts.
"""

import math
from typing import NamedTuple

import numpy as np

from sigemd_dask.kernels.common.float32 import TINY, ZERO, expm1, log, log1p, log_normal_tail, zeros
from sigemd_dask.kernels.runtime.compiling import bundle_entry, lean_kernel
from sigemd_dask.kernels.runtime.lanes import (
    BUNDLE,
    Lanes,
    aligned_empty,
    aligned_zeros,
    bundles,
    convert,
    count_true,
    fused,
    where,
)
from sigemd_dask.kernels.sigemd.tally import Tally, add_by_level

# No cell keeps all of its counts, so that log(1 - t) is finite.
MOST_KEPT = 0.95
# The cells of one side, batch and depth, which lie in the ranges from `start` to `stop`. `weight` is that of one cell
# in its side's mean. Aligning the sides keeps the share `kept` of its counts, which leaves it at `depth`.
LAYER = np.dtype(
    [("start", np.int32), ("stop", np.int32), *((name, np.float32) for name in ("weight", "kept", "depth"))]
)


class Sides(NamedTuple):
    starts: np.ndarray  # comparisons by 3: where the group's layers start, where the reference's do, and their end
    weight_squares: np.ndarray  # comparisons by 2: summed over a side's cells
    degrees: np.ndarray  # of freedom, by comparison
    layers: np.ndarray  # of LAYER
    ranges: np.ndarray  # of SLOT_RANGE
    values: np.ndarray  # float32, of each level


class ShapeTests(NamedTuple):
    """Each is comparisons by genes, in float32."""

    target_depth: np.ndarray  # to which deeper cells are thinned; 0 for a test that is not wanted
    counts_per_value: np.ndarray  # 1 for counts


class _Rows(NamedTuple):
    """One comparison's cells by layer and value."""

    by_level: np.ndarray  # int32, of the layer in hand
    cells: np.ndarray
    values: np.ndarray
    starts: np.ndarray  # of each layer, and the end of the last


class _Zeros(NamedTuple):
    """One side's mean h."""

    thinned: Lanes
    scaled: Lanes
    spread: Lanes  # the variance of one cell's influence on the mean


def shape_log_pvalues(tally: Tally, sides: Sides, tests: ShapeTests) -> np.ndarray:
    log_p, n_layers = np.zeros(tests.target_depth.shape), int((sides.starts[:, 2] - sides.starts[:, 0]).max())
    # A slot serves at most one layer of each side.
    n_rows = min(n_layers * len(sides.values), 2 * int(np.diff(tally.starts[:, [0, -1]]).max())) + 1
    rows = _Rows(
        aligned_zeros(BUNDLE * len(sides.values), np.int32),
        aligned_empty(BUNDLE * n_rows, np.float32),
        np.empty(n_rows, np.float32),
        np.zeros(n_layers + 1, np.int64),
    )
    _test_shape(tally, sides, tests, rows, log_p)
    return log_p


@bundle_entry
def _test_shape(tally: Tally, sides: Sides, tests: ShapeTests, rows: _Rows, log_p: np.ndarray) -> None:
    for bundle in range(len(tally.starts)):
        for comparison in range(len(sides.starts)):
            target = bundles(tests.target_depth)[comparison, bundle]
            if not count_true(target > 0):
                continue
            unit, bounds = bundles(tests.counts_per_value)[comparison, bundle], sides.starts[comparison]
            group, reference = sides.layers[bounds[0] : bounds[1]], sides.layers[bounds[1] : bounds[2]]
            of_group, of_reference = rows.starts, rows.starts[len(group) :]
            mean_group = unit * _collect(tally, bundle, sides, group, target, rows, of_group)
            mean_reference = unit * _collect(tally, bundle, sides, reference, target, rows, of_reference)
            lower, (squares_a, squares_b) = min(mean_group, mean_reference), sides.weight_squares[comparison]
            a = _zeros(group, rows, of_group, unit, target, lower, mean_group, squares_a)
            b = _zeros(reference, rows, of_reference, unit, target, lower, mean_reference, squares_b)

            # Welch's variance fails where a small side happens to look uniform, and the pooled one where it is noisier.
            variance = max(a.spread * squares_a + b.spread * squares_b, a.spread * squares_b + b.spread * squares_a)
            thinned, scaled = a.thinned - b.thinned, a.scaled - b.scaled
            # Seven digits do not show a smaller difference.
            outside = where(thinned * scaled > 0, min(abs(thinned), abs(scaled)), ZERO) - 1e-6 * abs(
                a.thinned + b.thinned
            )
            tested = (target > 0) & (lower > 1e-12) & (outside > 0)
            own = _student_log_p(outside * outside / max(variance, 1e-24), sides.degrees[comparison])
            bundles(log_p)[comparison, bundle] = convert(where(tested, own, ZERO), np.float64)


@lean_kernel
def _student_log_p(square: Lanes, degrees: float) -> Lanes:
    """Both tails of t, from its square, by Barndorff-Nielsen's formula. It is too large by under 1 / (3 degrees)."""
    w_square = max(degrees * log1p(square / degrees), TINY)
    z = (w_square + log(max(square / (1 + square / degrees), TINY) / w_square) / 2) / math.sqrt(w_square)
    return where(square > 1e-4, min(log_normal_tail(z) + math.log(2), 0.0), ZERO)


@lean_kernel
def _kept(layer: np.record, target: Lanes) -> Lanes:
    return min(target * (1 / layer.depth), MOST_KEPT) * layer.kept


@lean_kernel
def _collect(
    tally: Tally, bundle: int, sides: Sides, layers: np.ndarray, target: Lanes, rows: _Rows, starts: np.ndarray
) -> Lanes:
    """Add a side's layers to the rows. Returns its mean value at the target depth."""
    by_level, cells, mean, filled = bundles(rows.by_level), bundles(rows.cells), zeros(), starts[0]
    for index in range(len(layers)):
        layer, high, total = layers[index], 0, zeros()
        for number in range(np.uint64(layer.start), np.uint64(layer.stop)):
            high = max(high, add_by_level(tally, bundle, sides.ranges[number], by_level))
        for level in range(np.uint64(high + 1)):
            own, by_level[level] = convert(by_level[level], np.float32), 0
            cells[np.uint64(filled)], rows.values[np.uint64(filled)] = own, sides.values[level]
            total, filled = fused(own, sides.values[level], total), filled + (count_true(own > 0) > 0)
        mean, starts[index + 1] = fused(total * layer.weight, _kept(layer, target), mean), filled
    return mean


@lean_kernel
def _zeros(
    layers: np.ndarray,
    rows: _Rows,
    starts: np.ndarray,
    unit: Lanes,
    target: Lanes,
    lower: Lanes,
    mean: Lanes,
    weight_squares: float,
) -> _Zeros:
    """With y = t x, a cell's influence is g + c y about its mean: g = h - 1, and c = -dh / dy allows for fitting s."""
    by_row, ratio = bundles(rows.cells), lower / max(mean, TINY)
    thinned = scaled = slope = sum_g = sum_y = sum_gg = sum_gy = sum_yy = zeros()
    for index in range(len(layers)):
        layer = layers[index]
        if starts[index] == starts[index + 1]:
            continue
        kept = _kept(layer, target)
        t = kept * ratio
        log_thinned, log_scaled, per_value = unit * log1p(-t), unit * ratio * log1p(-kept), unit * t
        of_g = of_scaled = of_y = of_gg = of_gy = of_yy = zeros()
        for row in range(np.uint64(starts[index]), np.uint64(starts[index + 1])):
            cells, value = by_row[row], rows.values[row]
            g, y = expm1(log_thinned * value), per_value * value
            of_g, of_y, of_scaled = (
                fused(cells, g, of_g),
                fused(cells, y, of_y),
                fused(cells, expm1(log_scaled * value), of_scaled),
            )
            of_gg, of_gy, of_yy = fused(cells * g, g, of_gg), fused(cells * g, y, of_gy), fused(cells * y, y, of_yy)
        weight, relative = layer.weight, layer.weight * (layer.weight / weight_squares)
        thinned, scaled = fused(of_g, weight, thinned), fused(of_scaled, weight, scaled)
        slope = fused(of_gy + of_y, weight / (1 - t), slope)
        sum_g, sum_y, sum_gg = (
            fused(of_g, relative, sum_g),
            fused(of_y, relative, sum_y),
            fused(of_gg, relative, sum_gg),
        )
        sum_gy, sum_yy = fused(of_gy, relative, sum_gy), fused(of_yy, relative, sum_yy)
    c = slope / max(lower, TINY)
    centre = thinned + c * lower
    squares = sum_gg + c * (2 * sum_gy + c * sum_yy) - 2 * centre * (sum_g + c * sum_y)
    # The terms nearly cancel where t is tiny, so the spread is at least their rounding.
    return _Zeros(thinned, scaled, max(squares + centre * centre, 1e-6 * sum_gg))
