"""How a block's stored values become the levels that are tallied, and levels become bins of expression."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sigemd_dask.io.dataset import GeneBlock, Survey
from sigemd_dask.kernels.common.scales import to_linear
from sigemd_dask.kernels.sigemd.count_levels import count_levels, lowest_counts, middle_counts
from sigemd_dask.kernels.sigemd.thinning import tabulate_thinning

# A value on a bin's upper edge belongs to that bin in spite of rounding.
EDGE_TOLERANCE = 1e-7
# Enough for any 64-bit count.
MOST_COUNT_LEVELS = 1000
# In log2. Scaling such levels is right to within 1%.
FINE_LEVEL = 0.025


def bin_of(log2_values: np.ndarray, bin_size: float) -> np.ndarray:
    """Bin k holds the values above k bin sizes, up to k + 1. Zero is in bin 0."""
    return (np.ceil(log2_values / bin_size - EDGE_TOLERANCE) - 1).clip(0)


@dataclass(frozen=True)
class CellCounts:
    """Each cell's sum of counts."""

    totals: np.ndarray
    used: np.ndarray
    scattered: bool  # whether the counts were guessed from values too noisy to tell one count from two
    left_out: tuple[str, ...] = ()  # the genes that the totals lack


@dataclass(frozen=True)
class CountLevels:
    """Levels are counts, so they can be thinned. A count's bin depends on the depth of its slot."""

    factors: np.ndarray | None  # each cell's median depth / depth
    largest: float

    def amounts(self, block: GeneBlock) -> np.ndarray:
        return block.values

    def of(self, block: GeneBlock) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's level and linear value."""
        counts = self.amounts(block)
        return count_levels(counts), counts

    def bins(self, log_depths: np.ndarray, bin_size: float) -> np.ndarray:
        """Depths by levels: the bin of log2(1 + count x median depth / depth)."""
        values = np.log2(1 + self.typical_counts() * 2.0 ** -log_depths[:, None])
        return bin_of(values, bin_size).astype(np.int32)

    def thinnings(self, keep_chances: np.ndarray) -> np.ndarray:
        """For each chance of keeping a count, the binomial probability that one level becomes another."""
        lowest = self._lowest_counts()
        thinnings = np.zeros((len(keep_chances), len(lowest) - 1, len(lowest) - 1), np.float32)
        for keep, chances in zip(keep_chances, thinnings, strict=True):
            tabulate_thinning(lowest, keep, np.zeros(len(chances)), chances)
        return thinnings

    def typical_counts(self) -> np.ndarray:
        return middle_counts(len(self._lowest_counts()) - 1)

    def _lowest_counts(self) -> np.ndarray:
        """Of each level up to that of the largest count, and of the next."""
        lowest = lowest_counts(MOST_COUNT_LEVELS)
        return lowest[: np.searchsorted(lowest, self.largest * (1 + 1e-6) + 1, "right") + 1]


@dataclass(frozen=True)
class BinLevels:
    """Levels are the bins of log2(1 + value x its cell's factor), or equal parts of them."""

    scale: str
    factors: np.ndarray | None
    largest: float  # on the linear scale, normalised
    bin_size: float
    parts: int = 1  # of a bin

    @classmethod
    def normalized_to(
        cls, target: float, scale: str, depth: np.ndarray, survey: Survey, bin_size: float
    ) -> "BinLevels":
        """Counts are scaled from their cell's depth to the target. Other values stay as they are."""
        if scale != "counts":
            return cls(scale, None, float(survey.largest.max()), bin_size)
        factors = np.divide(target, depth, out=np.zeros(len(depth)), where=depth > 0)
        return cls(scale, factors, float((survey.largest * factors).max()), bin_size)

    @property
    def width(self) -> float:
        return self.bin_size / self.parts

    def finely_divided(self) -> "BinLevels":
        """So that a side's values can be scaled by much less than a bin."""
        return replace(self, parts=math.ceil(self.bin_size / FINE_LEVEL))

    def amounts(self, block: GeneBlock) -> np.ndarray:
        return to_linear(block.values, self.scale)

    def log2_values(self, block: GeneBlock, linear: np.ndarray) -> np.ndarray:
        if self.factors is not None:
            return np.log2(1 + linear * self.factors[block.cells])
        return block.values.astype(np.float64) if self.scale == "log2" else np.log2(1 + linear)

    def of(self, block: GeneBlock) -> tuple[np.ndarray, np.ndarray]:
        linear = self.amounts(block)
        return self.levels(self.log2_values(block, linear)), linear

    def levels(self, log2_values: np.ndarray) -> np.ndarray:
        return bin_of(log2_values, self.width).clip(max=self._top_level()).astype(np.uint16)

    def bins(self, log_depths: np.ndarray, bin_size: float) -> np.ndarray:
        return np.tile(np.arange(self._top_level() + 1, dtype=np.int32) // self.parts, (len(log_depths), 1))

    def thinnings(self, keep_chances: np.ndarray) -> np.ndarray:
        return np.empty((0, 0, 0), np.float32)

    def _top_level(self) -> int:
        return min(int(np.log2(1 + self.largest) / self.width) + 1, np.iinfo(np.uint16).max)


Levels = CountLevels | BinLevels
