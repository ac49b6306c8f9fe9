"""Which cells each comparison may exchange: strata of like depth and batch, with the deeper side thinned.

Depth is a cell's size times how well it was sequenced. If one side was sequenced more deeply, cells of equal depth
are not alike: its small cells meet the other side's large ones. So the sides are aligned at their mean log depth,
strata are cut there, and the deeper side's counts are thinned by the difference.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from sigemd_dask.design import Design
from sigemd_dask.kernels.histogram import GROUP, REFERENCE, STRATUM, TERM
from sigemd_dask.kernels.tally import Slots

# The finest grid of log2 depth. Strata are runs of its steps.
STEP = 1 / 8
# A difference between the sides is acted on from this many standard errors.
EVIDENT = 2.5
FEWEST_CELLS_FOR_STRATA = 16


class Part(NamedTuple):
    """One batch of one comparison, in classes. A class is the cells of one population in one batch."""

    comparison: int
    group: int
    reference: int  # -1 for the rest of the pool, which is every class of this level and batch
    pool: int


@dataclass(frozen=True)
class Matching:
    slot_of_cell: np.ndarray
    slots: Slots
    stratum_starts: np.ndarray
    strata: np.ndarray
    terms: np.ndarray
    binning_depths: np.ndarray  # the log2 depth that each binning stands for
    keep_chances: np.ndarray  # of each thinning
    matched: np.ndarray  # comparisons by sides: cells in strata that hold both sides
    kept: np.ndarray  # comparisons by sides: the share of counts left after thinning


class Classes:
    """The used cells by level, batch and group, in that order."""

    def __init__(self, design: Design) -> None:
        self.cells = np.flatnonzero(design.used)
        n_groups, n_batches = len(design.group.labels), len(design.batch.labels)
        pool = design.within.codes[self.cells].astype(np.int64) * n_batches + design.batch.codes[self.cells]
        self.of_cell, keys = pd.factorize(pool * n_groups + design.group.codes[self.cells], sort=True)
        self.pool, pool_keys = pd.factorize(keys // n_groups, sort=True)
        self.population = (pool_keys[self.pool] // n_batches * n_groups + keys % n_groups).astype(np.int32)
        self.sizes = np.bincount(self.of_cell)

        number = {key: index for index, key in enumerate(zip(self.pool.tolist(), (keys % n_groups).tolist(), strict=True))}
        of_population = pd.Series(self.population).groupby(self.population).indices
        classes_in_pool = np.bincount(self.pool)
        self.parts = []
        for index, (level, group, reference) in enumerate(design.comparisons):
            for own in of_population[level * n_groups + group].tolist():
                own_pool = int(self.pool[own])
                if classes_in_pool[own_pool] > 1 if reference < 0 else (own_pool, reference) in number:
                    self.parts.append(Part(index, own, number.get((own_pool, reference), -1), own_pool))
        self.comparison_of_part = np.array([part.comparison for part in self.parts], np.int64)

    def side_sums(self, sums: np.ndarray) -> np.ndarray:
        """Turn sums by class (the first axis) into sides by parts."""
        _, group, reference, pool = np.array(self.parts, np.int64).reshape(-1, 4).T
        by_pool = np.add.reduceat(sums, np.flatnonzero(np.diff(self.pool, prepend=-1)))
        rest = (reference < 0).reshape(-1, *[1] * (sums.ndim - 1))
        return np.stack([sums[group], np.where(rest, by_pool[pool] - sums[group], sums[reference])])


def match(design: Design, log_depth: np.ndarray | None = None, thin: bool = False, composition: np.ndarray | None = None) -> Matching:
    """Lay out the slots and strata.

    Args:
        log_depth: each cell's log2 depth over the median, or None to match by batch alone.
        thin: whether the values are counts, which can be thinned.
        composition: for each comparison, log2 of how much deeper its group is than its depth says.
    """
    classes = Classes(design)
    depth = np.zeros(len(classes.cells)) if log_depth is None else log_depth[classes.cells]
    offsets, widths, precisions = _align(classes, depth, len(design.comparisons))
    offsets = offsets * thin
    excess = offsets if composition is None else offsets + composition[classes.comparison_of_part]
    # Rounded well within its error, so that the many comparisons of a screen share a few thinnings.
    excess = np.round(excess / precisions) * precisions
    amounts = np.unique(np.abs(excess[excess != 0]))

    offset_of_class = np.zeros(len(classes.sizes))
    offset_of_class[[part.group for part in classes.parts]] = offsets
    grid = _Grid(classes, depth, offset_of_class)
    strata, terms = [np.empty(0, STRATUM)], [np.empty(0, TERM)]
    counts, matched = np.zeros(len(design.comparisons) + 1, np.int64), np.zeros((len(design.comparisons), 2), np.int64)
    kept, n_terms = np.zeros(matched.shape), 0
    for part, width, deeper_by in zip(classes.parts, widths, excess, strict=True):
        own_strata, own_terms = grid.cut(part, width)
        own_strata["bounds"] += n_terms
        own_strata["thinned_side"] = GROUP if deeper_by > 0 else REFERENCE
        own_strata["thinning"] = np.searchsorted(amounts, abs(deeper_by)) if deeper_by else -1
        # After thinning, both sides have the shallower one's depth.
        own_terms["binning"] += round(min(deeper_by, 0) / STEP)
        strata.append(own_strata)
        terms.append(own_terms)
        n_terms += len(own_terms)
        counts[part.comparison + 1] += len(own_strata)
        matched[part.comparison] += own_strata["cells"].sum(0)
        kept[part.comparison] += own_strata["cells"].sum(0) * 2.0 ** np.minimum([-deeper_by, deeper_by], 0)

    all_terms = np.concatenate(terms, dtype=TERM)
    steps, all_terms["binning"] = np.unique(all_terms["binning"], return_inverse=True)
    slot_of_cell = np.full(len(design.used), -1, np.int32)
    slot_of_cell[classes.cells] = grid.slot_of_cell
    return Matching(
        slot_of_cell,
        grid.slots,
        np.cumsum(counts),
        np.concatenate(strata, dtype=STRATUM),
        all_terms,
        steps * STEP if len(steps) else np.zeros(1),
        2.0**-amounts,
        matched,
        np.divide(kept, matched, out=np.ones(kept.shape), where=matched > 0),
    )


def _align(classes: Classes, depth: np.ndarray, n_comparisons: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each part: how much deeper its group is, its strata's width in steps, and the precision of the former."""
    sizes, sums, squares = (classes.side_sums(np.bincount(classes.of_cell, depth**power)) for power in range(3))
    means = sums / sizes
    variance = (squares - sums * means).sum(0).clip(0) / np.maximum(sizes.sum(0) - 2, 1)
    difference, weight = means[GROUP] - means[REFERENCE], 1 / (1 / sizes).sum(0)

    def over_batches(values: np.ndarray) -> np.ndarray:
        return np.bincount(classes.comparison_of_part, values, n_comparisons)[classes.comparison_of_part]

    total_weight = over_batches(weight)
    common, pooled_variance = (over_batches(weight * values) / total_weight for values in (difference, variance))
    common_error = np.sqrt(pooled_variance / total_weight)
    offsets = np.where(np.abs(common) > EVIDENT * common_error + 1e-9, common, 0)
    own_error = np.sqrt(np.maximum(variance, pooled_variance) / weight)
    offsets = np.where(np.abs(difference - offsets) > EVIDENT * own_error + 1e-9, difference, offsets)

    # A histogram's usual bin width for the smaller side: narrow enough to match, wide enough to hold both sides.
    widths = np.maximum(1, np.round(2 * np.sqrt(variance) * sizes.min(0) ** (-1 / 3) / STEP))
    widths[sizes.sum(0) < FEWEST_CELLS_FOR_STRATA] = 2**20
    precisions = 2.0 ** np.floor(np.log2(np.clip(common_error / 2, 2**-12, 2**-6)))
    return offsets, widths.astype(np.int64), precisions


class _Grid:
    """Slots: the cells of one class at one step of depth, both as it is and less the class's offset."""

    def __init__(self, classes: Classes, depth: np.ndarray, offset_of_class: np.ndarray) -> None:
        plain = np.round(depth / STEP).astype(np.int64)
        aligned = np.round((depth - offset_of_class[classes.of_cell]) / STEP).astype(np.int64)
        lowest = min(plain.min(), aligned.min())
        shape = (len(classes.sizes), *[max(plain.max(), aligned.max()) - lowest + 1] * 2)
        keys = np.ravel_multi_index((classes.of_cell, plain - lowest, aligned - lowest), shape)
        self.slot_of_cell, keys = pd.factorize(keys, sort=True)
        class_of_slot, plain, aligned = np.unravel_index(keys, shape)
        sizes = np.bincount(self.slot_of_cell)
        self._class_starts = np.searchsorted(class_of_slot, np.arange(len(classes.sizes) + 1))

        pooled = np.isin(classes.pool[class_of_slot], [part.pool for part in classes.parts if part.reference < 0])
        keys = classes.pool[class_of_slot] * shape[1] + plain
        members = np.flatnonzero(pooled)[np.argsort(keys[pooled], kind="stable")]
        pooled_keys, starts = np.unique(keys[members], return_index=True)
        member_starts = np.append(starts, len(members))
        self._pool_starts = len(sizes) + np.searchsorted(pooled_keys // shape[1], np.arange(classes.pool[-1] + 2))
        self._sizes = np.concatenate([sizes, np.diff(np.append(0, np.cumsum(sizes[members]))[member_starts])])
        self._plain, self._aligned = np.concatenate([plain, pooled_keys % shape[1]]) + lowest, aligned + lowest
        self.slots = Slots(classes.population[class_of_slot], member_starts, members)

    def cut(self, part: Part, width: int) -> tuple[np.ndarray, np.ndarray]:
        """A part's strata that hold both sides, and their terms, with `binning` as a step of depth."""
        own = np.arange(*self._class_starts[part.group : part.group + 2])
        if part.reference < 0:
            added, removed = np.arange(*self._pool_starts[part.pool : part.pool + 2]), own
        else:
            added, removed = np.arange(*self._class_starts[part.reference : part.reference + 2]), own[:0]
        terms = np.empty(len(own) + len(added) + len(removed), TERM)
        terms["slot"] = np.concatenate([own, added, removed])
        terms["sign"] = np.repeat([1, -1], [len(own) + len(added), len(removed)])
        terms["binning"] = np.concatenate([self._aligned[own], self._plain[terms["slot"][len(own) :]]])

        stratum = (terms["binning"] + width // 2) // width
        half = 2 * (stratum - stratum.min()) + (np.arange(len(terms)) >= len(own))
        cells = np.bincount(half, terms["sign"] * self._sizes[terms["slot"]], half.max() // 2 * 2 + 2).reshape(-1, 2)
        two_sided = (cells > 0).all(1)
        order = np.argsort(half, kind="stable")
        order = order[two_sided[half[order] // 2]]
        strata = np.zeros(np.count_nonzero(two_sided), STRATUM)
        strata["cells"] = cells[two_sided]
        strata["bounds"] = np.searchsorted(half[order], 2 * np.flatnonzero(two_sided)[:, None] + np.arange(3))
        return strata, terms[order]
