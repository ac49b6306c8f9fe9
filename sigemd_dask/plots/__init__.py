"""Plots of a result. Each takes matplotlib axes, or makes its own, and returns them."""

from sigemd_dask.plots.expression import gene, gene_by_group
from sigemd_dask.plots.heatmaps import heatmap
from sigemd_dask.plots.network import neighbors
from sigemd_dask.plots.overview import emd_shift, pvalues, volcano

__all__ = ["emd_shift", "gene", "gene_by_group", "heatmap", "neighbors", "pvalues", "volcano"]
