"""A set number of permutations, for `permutations=K`."""

import numpy as np

from sigemd_dask.kernels.common.elementary import scramble
from sigemd_dask.kernels.runtime.compiling import bundle_entry
from sigemd_dask.kernels.sigemd.emd import Binning
from sigemd_dask.kernels.sigemd.histogram import Histograms
from sigemd_dask.kernels.sigemd.null.draws import BATCH, DrawSpace, batch_exceedances, draw_space, margin_digest
from sigemd_dask.kernels.sigemd.null.margins import Loader, load_margins, make_loader, tests_in_order


def count_exceedances(
    histograms: Histograms, binning: Binning, wanted: np.ndarray, seed: int, permutations: range
) -> np.ndarray:
    """For each wanted test, how many of these permutations have T >= observed. They start at a multiple of BATCH."""
    comparisons, genes = tests_in_order(wanted)
    loader, counts, space = (
        make_loader(histograms, binning),
        np.zeros(wanted.shape, np.int64),
        draw_space(binning.n_bins),
    )
    _count_exceedances(loader, comparisons, genes, seed, permutations.start, permutations.stop, space, counts)
    return counts


@bundle_entry
def _count_exceedances(
    loader: Loader,
    comparisons: np.ndarray,
    genes: np.ndarray,
    seed: int,
    first_draw: int,
    last_draw: int,
    space: DrawSpace,
    counts: np.ndarray,
) -> None:
    for test in range(len(genes)):
        margins, threshold = load_margins(loader, comparisons[test], genes[test])
        count = last_draw - first_draw
        if threshold > 0:
            state, count = margin_digest(margins, seed), 0
            for done in range(first_draw, last_draw, BATCH):
                count += batch_exceedances(
                    margins, threshold, scramble(state + done), min(BATCH, last_draw - done), space
                )
        counts[comparisons[test], genes[test]] = count
