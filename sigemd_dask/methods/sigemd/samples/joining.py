"""Test the genes of several blocks at once, where the comparisons are many.

Each comparison takes hundreds of calls to numpy. For one block's genes these are so short that threads only wait for
each other's turn in Python. Blocks are still read one at a time, and only their sums are joined.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from dask.delayed import Delayed

from sigemd_dask.engine.passes import FEWEST_BLOCKS, Engine
from sigemd_dask.io.dataset import GeneBlock
from sigemd_dask.io.matrix import offsets_of
from sigemd_dask.kernels.samples.sums import PieceSums
from sigemd_dask.methods.common.base import Columns
from sigemd_dask.methods.sigemd.samples.sums import BYTES_AT_ONCE

# With fewer comparisons, reading a block takes several times as long as testing it.
MANY_COMPARISONS = 16
# More genes gain little, and the results of more tests would take over 30 MB.
GENES_AT_ONCE, TESTS_AT_ONCE = 512, 250_000


def map_blocks(
    engine: Engine, comparisons: int, name: str, function: Callable[..., Columns], *arguments: Any
) -> list[Delayed]:
    """The columns of each of the engine's blocks. function(blocks, *arguments) gives those of a few of them."""
    genes = min(GENES_AT_ONCE, TESTS_AT_ONCE // comparisons)
    together = min(genes // int(np.median([*map(len, engine.blocks)])), len(engine.blocks) // FEWEST_BLOCKS)
    if comparisons < MANY_COMPARISONS or together < 2:
        return engine.map_genes(name, _of_one, function, *arguments)
    blocks: list[Delayed] = []
    for first in range(0, len(engine.blocks), together):
        own = engine.blocks[first : first + together]
        joined = engine.call_in_pass(name, _of_several, engine.reader, own, function, *arguments, part=first)
        for start, stop in pairwise(offsets_of(np.array([*map(len, own)])).tolist()):
            blocks.append(engine.call("block", _of_genes, joined, start, stop, part=len(blocks)))
    return blocks


def _of_one(block: GeneBlock, function: Callable[..., Columns], *arguments: Any) -> Columns:
    return function([block], *arguments)


def _of_several(
    read: Callable[[np.ndarray], GeneBlock], blocks: list[np.ndarray], function: Callable[..., Columns], *arguments: Any
) -> Columns:
    return function(map(read, blocks), *arguments)


def _of_genes(columns: Columns, start: int, stop: int) -> Columns:
    return {name: values[:, start:stop] for name, values in columns.items()}


def joined_sums(runs: Iterable[PieceSums]) -> Iterator[PieceSums]:
    """Join neighbouring runs of genes, until they take half the memory that one run may."""
    waiting: list[PieceSums] = []
    for run in runs:
        waiting.append(run)
        if sum(array.nbytes for own in waiting for array in own) >= BYTES_AT_ONCE / 2:
            joined, waiting = _side_by_side(waiting), []
            yield joined
    if waiting:
        yield _side_by_side(waiting)


def _side_by_side(runs: list[PieceSums]) -> PieceSums:
    if len(runs) == 1:
        return runs[0]
    return PieceSums(
        starts=offsets_of(np.concatenate([np.diff(run.starts) for run in runs])),
        histograms=np.hstack([run.histograms for run in runs]),
        totals=np.hstack([run.totals for run in runs]),
        squares=np.hstack([run.squares for run in runs]),
    )
