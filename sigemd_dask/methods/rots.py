"""ROTS (Elo et al. 2008) on TMM-normalised counts per million.

Among the statistics d = difference / (a1 + a2 standard error), the first pass finds the one whose top lists agree
best between bootstrap samples, beyond their agreement between permutations. The second pass gives its null.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from sigemd_dask.design import Design
from sigemd_dask.errors import require_integer
from sigemd_dask.kernels.rots import top_list_overlaps
from sigemd_dask.methods.base import option
from sigemd_dask.methods.count_table import Chain, CountMethod, CountTable, Outcome, Part, Untestable
from sigemd_dask.methods.replicates import Replicates
from sigemd_dask.methods.tmm import effective_library_sizes

_OFFSETS = np.concatenate([np.arange(21) / 100, np.arange(11, 51) / 50, np.arange(6, 26) / 5])
FAMILY = np.array([*((offset, 1) for offset in _OFFSETS), (1, 0)])
LIST_SIZES = np.concatenate([np.r_[5:100:5], np.r_[100:500:10], np.r_[500:1000:25], np.r_[1000:100_001:100]])
ROUNDS_AT_ONCE = 8
LEAST_ERROR = 1e-6  # in counts per million; keeps d finite where a1 = 0


@dataclass(frozen=True)
class ROTS(CountMethod):
    bootstraps: int = option(200, "rounds, each of two bootstrap samples and two permutations")

    name = "rots"
    most_replicates = 20_000
    description = (
        "ROTS (Elo et al. 2008) on TMM-normalised counts per million, with {bootstraps:,} rounds of resampling"
    )
    honours = frozenset({"sample"})
    signed = frozenset({"d"})
    effect = "d"

    def __post_init__(self) -> None:
        require_integer("bootstraps", self.bootstraps, 10)

    def obstacle(self, replicates: Replicates, design: Design) -> str | None:
        paired = replicates.pair >= 0
        if paired.any() and not paired.all():
            return "only some samples are on both sides, and ROTS pairs all or none; use 'limma' or 'sigemd'."
        return None

    def test(self, chain: Chain) -> Delayed:
        parts = self.bootstraps // ROUNDS_AT_ONCE
        resampler = chain.call("tmm", _make_resampler, chain.seed, self.bootstraps)
        choice = chain.call("choose", _choose, chain.map("overlaps", _overlap_pass, resampler, parts=parts), resampler)
        return chain.call("report", _report, choice, chain.map("null", _null_pass, resampler, choice, parts=parts))


Contrasts = tuple[np.ndarray, np.ndarray]  # differences of the means and their standard errors, data sets by genes


@dataclass(frozen=True)
class Resampler:
    """A resampled data set is a weight for each replicate, so its moments are products with the sparse table."""

    values: sp.csr_array  # genes by replicates, or by pairs if these are the pairs' differences
    squares: sp.csr_array
    in_group: np.ndarray | None  # None for pairs
    seed: list[int]
    rounds: int

    def observed(self) -> Contrasts:
        ones = np.ones((1, self.values.shape[1]))
        return (
            self._paired(ones) if self.in_group is None else self._unpaired(ones * self.in_group, ones * ~self.in_group)
        )

    def draw(self, part: Part, permuted: bool) -> Iterator[Contrasts]:
        """Two data sets for each of the part's rounds."""
        rounds = part.of(self.rounds)
        for start in range(0, len(rounds), ROUNDS_AT_ONCE):
            generators = [
                np.random.default_rng([*self.seed, permuted, n]) for n in rounds[start : start + ROUNDS_AT_ONCE]
            ]
            weights = np.array([self._weights(rng, permuted) for rng in generators for _ in range(2)], np.float64)
            if self.in_group is None:
                differences, errors = self._paired(weights)
            elif permuted:
                differences, errors = self._unpaired(weights, 1 - weights)
            else:
                differences, errors = self._unpaired(weights * self.in_group, weights * ~self.in_group)
            shape = len(generators), 2, -1
            yield from zip(differences.reshape(shape), errors.reshape(shape), strict=True)

    def _weights(self, rng: np.random.Generator, permuted: bool) -> np.ndarray:
        """A permutation's labels or signs, or how often a bootstrap within each side draws each replicate."""
        size = self.values.shape[1]
        if permuted:
            return rng.choice([-1, 1], size) if self.in_group is None else rng.permutation(self.in_group)
        sides = [size] if self.in_group is None else [self.in_group.sum(), size - self.in_group.sum()]
        return np.concatenate([np.bincount(rng.integers(side, size=side), minlength=side) for side in sides])

    def _paired(self, weights: np.ndarray) -> Contrasts:
        pairs = weights.shape[1]
        means = (self.values @ weights.T).T / pairs
        scatter = (self.squares @ np.abs(weights).T).T - pairs * means**2
        return means, np.sqrt((scatter / (pairs * (pairs - 1))).clip(LEAST_ERROR**2))

    def _unpaired(self, group: np.ndarray, reference: np.ndarray) -> Contrasts:
        n, m = group[0].sum(), reference[0].sum()
        first, second = (self.values @ group.T).T / n, (self.values @ reference.T).T / m
        scatter = (self.squares @ (group + reference).T).T - n * first**2 - m * second**2
        return first - second, np.sqrt((scatter * (1 / n + 1 / m) / (n + m - 2)).clip(LEAST_ERROR**2))


class Choice(NamedTuple):
    d: np.ndarray
    facts: dict[str, float]


def _list_sizes(genes: int) -> np.ndarray:
    """Lists reach to a quarter of the genes."""
    return LIST_SIZES[: np.searchsorted(LIST_SIZES, genes // 4)]


def _make_resampler(table: CountTable, seed: list[int], rounds: int) -> Resampler:
    if not len(_list_sizes(len(table.genes))):
        raise Untestable(f"ROTS compares top lists, so it needs 24 detected genes, and there are {len(table.genes)}.")
    values = table.counts @ sp.diags_array(1e6 / effective_library_sizes(table.counts))
    if (table.replicates.pair < 0).all():
        return Resampler(values, values.power(2), table.replicates.in_group, seed, rounds)
    pairs = table.replicates.sizes[0]
    differences = values[:, :pairs] - values[:, pairs:]
    return Resampler(differences, differences.power(2), None, seed, rounds)


def _overlap_pass(table: CountTable, part: Part, resampler: Resampler) -> np.ndarray:
    """Sums over the rounds: of the bootstraps' overlaps, of their squares, and of the permutations' overlaps."""
    sizes = _list_sizes(len(table.genes))
    sums = np.zeros((3, len(FAMILY), len(sizes)), np.int64)
    for contrasts in resampler.draw(part, permuted=False):
        overlaps = top_list_overlaps(*contrasts, FAMILY, sizes).astype(np.int64)
        sums[0] += overlaps
        sums[1] += overlaps**2
    for contrasts in resampler.draw(part, permuted=True):
        sums[2] += top_list_overlaps(*contrasts, FAMILY, sizes)
    return sums


def _choose(table: CountTable, parts: list[np.ndarray], resampler: Resampler) -> Choice:
    """Maximise Z = (mean overlap - its mean under permutation) / its standard deviation."""
    overlap, squares, by_chance = np.sum(parts, 0) / resampler.rounds
    spread = np.sqrt((squares - overlap**2).clip(0) * resampler.rounds / (resampler.rounds - 1))
    z = (overlap - by_chance) / np.where(spread > 0, spread, np.inf)
    best = np.unravel_index(np.argmax(z), z.shape)
    (a1, a2), size = FAMILY[best[0]], LIST_SIZES[best[1]]
    differences, errors = resampler.observed()
    differences[np.abs(differences) < 1e-8] = 0
    facts = {
        "a1": a1,
        "a2": a2,
        "top_list": size,
        "reproducibility": overlap[best] / size,
        "reproducibility_z": z[best],
    }
    return Choice((differences / (a1 + a2 * errors))[0], facts)


def _null_pass(table: CountTable, part: Part, resampler: Resampler, choice: Choice) -> np.ndarray:
    """For each permutation, how many of its statistics reach each observed one, from the least observed."""
    observed = np.sort(np.abs(choice.d))
    return np.array(
        [
            _reaching(np.sort(null), observed)
            for differences, errors in resampler.draw(part, permuted=True)
            for null in np.abs(differences) / (choice.facts["a1"] + choice.facts["a2"] * errors)
        ],
        np.int32,
    )


def _reaching(ascending: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(ascending) - np.searchsorted(ascending, thresholds * (1 - 1e-9))


def _report(table: CountTable, choice: Choice, parts: list[np.ndarray]) -> Outcome:
    """The p-value pools the permutations of all genes. ROTS's own FDR is their median share of the calls."""
    reaching = np.concatenate(parts)
    order = np.argsort(np.abs(choice.d))
    observed = np.abs(choice.d)[order]
    p = (reaching.sum(0) + 1) / (reaching.size + 1)
    fdr = np.minimum.accumulate(np.minimum(np.median(reaching, 0) / _reaching(observed, observed), 1))
    place = np.argsort(order)
    columns = {"d": choice.d, "rots_fdr": fdr[place], "neg_log10_p": -np.log10(p[place])}
    return Outcome(columns, choice.facts, undetected={"rots_fdr": 1.0})
