"""Passes over a dataset as lazy dask graphs: a map over blocks of genes, then a reduction."""

import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.delayed import Delayed, delayed

from sigemd_dask.io.dataset import Dataset, GeneBlock

BLOCK_ENTRIES = 6_000_000
# A small job is still cut up, to use every core, but not into blocks that cost more to schedule than to compute.
FEWEST_BLOCKS = 16
SMALLEST_BLOCK = 200_000
# One test takes about as long as reading this many entries.
ENTRIES_PER_TEST = 100


def cut_into_blocks(genes: np.ndarray, costs: np.ndarray, budget: int) -> list[np.ndarray]:
    """Cut genes into runs that cost at most `budget` each. A gene over the budget is a block of its own."""
    spent = np.concatenate([[0], np.cumsum(costs, dtype=np.int64)])
    blocks, start = [], 0
    while start < len(genes):
        stop = max(start + 1, int(np.searchsorted(spent, spent[start] + budget, "right")) - 1)
        blocks.append(genes[start:stop])
        start = stop
    return blocks


class Engine:
    """Builds one job's graph. Nothing is read or computed until a result of it is."""

    def __init__(self, dataset: Dataset, comparisons: int, block_entries: int | None = None) -> None:
        self._job = uuid.uuid4().hex
        self._costs = dataset.survey.entries + comparisons * ENTRIES_PER_TEST
        even_share = int(self._costs[dataset.selected_genes].sum()) // FEWEST_BLOCKS
        self._budget = block_entries or min(BLOCK_ENTRIES, max(SMALLEST_BLOCK, even_share))
        self._read = self.share("reader", dataset.read)
        self.blocks = self.blocks_of(dataset.selected_genes)

    def blocks_of(self, genes: np.ndarray) -> list[np.ndarray]:
        return cut_into_blocks(genes, self._costs[genes], self._budget)

    def share(self, name: str, value: Any) -> Delayed:
        """Put a value into the graph once, so that it reaches a worker once however many tasks use it."""
        return delayed(_Opaque(value), name=f"{name}-{self._job}", traverse=False)()

    def call(self, name: str, function: Callable[..., Any], *arguments: Any, part: int = 0) -> Delayed:
        """One task, such as a reduction. Its name, with `part`, is unique in the job."""
        return delayed(function, name=name)(*arguments, dask_key_name=(f"{name}-{self._job}", part))

    def map_genes(
        self, name: str, function: Callable[..., Any], *arguments: Any, genes: np.ndarray | None = None
    ) -> list[Delayed]:
        """A pass: function(GeneBlock, *arguments) for each block of `genes`, by default of the genes to test."""
        blocks = self.blocks if genes is None else self.blocks_of(genes)
        return [
            self.call(name, _read_and_apply, self._read, block, function, *arguments, part=part)
            for part, block in enumerate(blocks)
        ]


class _Opaque:
    """Hides a value from dask, which would search it for collections and hash it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self) -> Any:
        return self.value


def _read_and_apply(
    read: Callable[[np.ndarray], GeneBlock], genes: np.ndarray, function: Callable[..., Any], *arguments: Any
) -> Any:
    return function(read(genes), *arguments)
