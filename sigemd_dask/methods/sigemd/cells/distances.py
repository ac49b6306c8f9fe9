"""An Earth Mover's Distance with its permutation test, whose p-values are made accurate only where they matter."""

from dataclasses import dataclass

import numpy as np

from sigemd_dask.kernels.sigemd.emd import Binning
from sigemd_dask.kernels.sigemd.histogram import Histograms
from sigemd_dask.kernels.sigemd.null.lumpy import settle_lumpy
from sigemd_dask.kernels.sigemd.null.rough import PLAINLY_LARGE
from sigemd_dask.kernels.sigemd.null.smooth import ACCURATE, Estimates, estimate
from sigemd_dask.methods.sigemd.cells.permutations import Draw, Request


@dataclass(frozen=True)
class DistanceTest:
    """Arrays are comparisons by genes."""

    histograms: Histograms
    binning: Binning
    seed: int
    found: Estimates

    @property
    def log_p(self) -> np.ndarray:
        return self.found.log_p

    def settle_by(self, like: np.ndarray, allowed: np.ndarray) -> "DistanceTest":
        """Where the estimate is large and agrees with the log p of a closely related test, take their mean.

        In a sparse gene the moments miss that cells come whole, which the test of detection allows for.
        """
        # With less coherence the bins' differences do not move as one, as when a cell lies far above the others.
        open_tests = np.flatnonzero(allowed & (self.found.quality != ACCURATE) & (self.found.coherence**2 > 0.7))
        own, other = self.log_p.take(open_tests), like.take(open_tests)
        agree = (np.abs(other - own) < np.log(1.5)) & (np.minimum(other, own) > np.log(PLAINLY_LARGE))
        self.log_p.put(open_tests[agree], (own + other)[agree] / 2)
        self.found.quality.put(open_tests[agree], ACCURATE)
        return self

    def make_accurate(self, wanted: np.ndarray | bool = True) -> "DistanceTest":
        """List or draw tables where the null is lumpy."""
        if (left := wanted & (self.found.quality != ACCURATE)).any():
            settle_lumpy(self.histograms, self.binning, left, self.seed, self.found)
        return self


@dataclass(frozen=True)
class PermutationNull:
    """Labels are permuted within strata. Without `draw` the p-value is computed, and else it is (b + 1) / (K + 1)."""

    seed: int
    draw: Draw | None
    permutations: int | None  # K

    def test(self, histograms: Histograms, binning: Binning, wanted: np.ndarray) -> DistanceTest:
        """A gene that is not wanted gets p = 1."""
        found = estimate(histograms, binning, wanted)
        if self.draw is not None and self.permutations is not None:
            reached = self.draw(Request(histograms, binning, wanted))
            found.log_p[wanted], found.quality[:] = np.log((reached[wanted] + 1) / (self.permutations + 1)), ACCURATE
        return DistanceTest(histograms, binning, self.seed, found)
