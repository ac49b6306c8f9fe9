"""A block cut into runs of genes, for work that passes over the entries several times."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sigemd_dask.engine.passes import cut_into_blocks
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.methods.base import Columns
from sigemd_dask.methods.distribution_test import join_columns

# A run's working arrays stay in the processor's cache, and reuse memory that is already mapped.
NUMBERS_IN_RUN = 2**18


def in_runs(block: GeneBlock, function: Callable[..., Columns], numbers_per_gene: int, *arguments: Any) -> Columns:
    """function(run, *arguments) for each run, joined. A gene needs so many numbers besides those of its entries."""
    parts = []
    for genes in cut_into_blocks(np.arange(len(block.genes)), np.diff(block.indptr) + numbers_per_gene, NUMBERS_IN_RUN):
        indptr = block.indptr[genes[0] : genes[-1] + 2]
        own = slice(indptr[0], indptr[-1])
        run = GeneBlock(block.genes[genes], indptr - indptr[0], block.cells[own], block.values[own])
        parts.append(function(run, *arguments))
    return join_columns(parts)
