"""Permutations that are drawn, for `permutations=K`, spread over tasks when they are many."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.kernels.sigemd.emd import Binning
from sigemd_dask.kernels.sigemd.histogram import Histograms
from sigemd_dask.kernels.sigemd.null.draws import BATCH
from sigemd_dask.kernels.sigemd.null.permutations import count_exceedances
from sigemd_dask.methods.common.base import Columns, Job
from sigemd_dask.methods.sigemd.cells.setup import Setup

PERMUTATIONS_PER_TASK = 32 * BATCH
MOST_TASKS = 64


class Request(NamedTuple):
    """Some tests whose permutations are wanted."""

    histograms: Histograms
    binning: Binning
    wanted: np.ndarray  # flags, comparisons by genes


# Gives the number of permutations that reach each wanted test's distance, comparisons by genes.
Draw = Callable[[Request], np.ndarray]
BlockTest = Callable[[GeneBlock, Setup, Draw], Columns]


def permutation_tasks(job: Job, test: BlockTest, setup: Delayed, permutations: int) -> list[Delayed]:
    """The task that gives each block's columns.

    With many permutations a block is tested twice: first to collect its histograms, which several tasks then
    share to draw from, and again with their counts.
    """
    if permutations <= PERMUTATIONS_PER_TASK:
        return job.engine.map_genes("test", test, setup, partial(_count, job.seed, range(permutations)))
    tasks = min(-(-permutations // PERMUTATIONS_PER_TASK), MOST_TASKS)
    step = -(-permutations // (tasks * BATCH)) * BATCH
    shares = [range(first, min(first + step, permutations)) for first in range(0, permutations, step)]
    engine, blocks = job.engine, []
    for part, requests in enumerate(engine.map_genes("prepare", _collect_requests, test, setup)):
        counts = [
            engine.call("permute", _count_all, requests, job.seed, share, part=part * len(shares) + number)
            for number, share in enumerate(shares)
        ]
        blocks.append(engine.call("count", _finish, engine.reader, engine.blocks[part], test, setup, counts, part=part))
    return blocks


def _count(seed: int, permutations: range, request: Request) -> np.ndarray:
    """In slices, since Ctrl-C takes effect only between calls of a kernel."""
    firsts = range(0, len(permutations), PERMUTATIONS_PER_TASK)
    slices = (permutations[first : first + PERMUTATIONS_PER_TASK] for first in firsts)
    return np.sum([count_exceedances(request.histograms, request.binning, request.wanted, seed, s) for s in slices], 0)


def _collect_requests(block: GeneBlock, test: BlockTest, setup: Setup) -> list[Request]:
    requests = []

    def collect(request: Request) -> np.ndarray:
        requests.append(request)
        return np.zeros(request.wanted.shape, np.int64)

    test(block, setup, collect)
    return requests


def _count_all(requests: list[Request], seed: int, permutations: range) -> list[np.ndarray]:
    return [_count(seed, permutations, request) for request in requests]


def _finish(
    read: Callable[[np.ndarray], GeneBlock],
    genes: np.ndarray,
    test: BlockTest,
    setup: Setup,
    counts: list[list[np.ndarray]],
) -> Columns:
    totals = (np.sum(of_tasks, 0) for of_tasks in zip(*counts, strict=True))
    return test(read(genes), setup, lambda request: next(totals))
