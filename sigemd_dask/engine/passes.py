"""Passes over a dataset as lazy dask graphs: a map over blocks of genes, then a reduction."""

import os
import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed
from dask.task_spec import Task

from sigemd_dask.engine.checkpoints import Checkpoint, DamagedFile, load, save
from sigemd_dask.engine.memory import Footprint, workers_in_use
from sigemd_dask.engine.running import stream
from sigemd_dask.engine.steps import LazyStep, Step, ancestry, substitute
from sigemd_dask.engine.workers import active_client, check_workers, is_on_this_machine, release, with_release
from sigemd_dask.io.dataset import Dataset, GeneBlock
from sigemd_dask.io.matrix import offsets_of
from sigemd_dask.io.scratch import Scratch
from sigemd_dask.io.store.shards import CHUNK_ENTRIES
from sigemd_dask.kernels.runtime.lanes import BUNDLE

BLOCK_ENTRIES = 8_000_000
# Each block of a matrix in memory visits every cell, so a visit must find enough entries to be worth it.
ENTRIES_PER_CELL_IN_MEMORY = 48
# A small job is still cut up, to use every core, but not into blocks that cost more to schedule than to compute.
FEWEST_BLOCKS = 16
SMALLEST_BLOCK = 200_000
MOST_BLOCKS_FOR_REACHING = 4  # that a pass gains because its genes lie far apart
# In entries: what a test adds to a block's work, and the memory that it takes while its bundle is tested.
ENTRIES_PER_TEST, MEMORY_PER_TEST = 30, 20

Folder = str | os.PathLike[str] | None


def cut_into_blocks(genes: np.ndarray, costs: np.ndarray, budget: int, multiple: int = 1) -> list[np.ndarray]:
    """Cut genes into runs that cost at most `budget` each, and whose length is a `multiple` where one fits.

    A gene over the budget is a block of its own.
    """
    spent = np.concatenate([[0], np.cumsum(costs, dtype=np.int64)])
    blocks, start = [], 0
    while start < len(genes):
        stop = max(start + 1, int(np.searchsorted(spent, spent[start] + budget, "right")) - 1)
        if start + multiple < stop < len(genes):
            stop -= (stop - start) % multiple
        blocks.append(genes[start:stop])
        start = stop
    return blocks


class Engine:
    """Builds one job's graph, and runs it. Nothing is read or computed until a result of it is."""

    def __init__(
        self,
        dataset: Dataset,
        comparisons: int,
        block_entries: int | None = None,
        checkpoint: Folder = None,
        scratch: Folder = None,
    ) -> None:
        self.scratch = scratch
        self._dataset, self._job = dataset, uuid.uuid4().hex
        self._uses: Counter[tuple[str, int]] = Counter()
        self._checkpoint = None if checkpoint is None else Checkpoint(checkpoint, dataset.identity)
        self._comparisons = comparisons
        self.footprint = Footprint(dataset.n_cells, 0)
        costs = dataset.survey.entries[dataset.selected_genes] + comparisons * ENTRIES_PER_TEST
        # With some slack, since blocks fall short of the budget, and one more would leave all other threads idle.
        even_share = int(costs.sum() / (FEWEST_BLOCKS - 0.5))
        largest = max(BLOCK_ENTRIES, ENTRIES_PER_CELL_IN_MEMORY * dataset.n_cells * dataset.in_memory)
        self._usual_budget = block_entries or min(largest, max(SMALLEST_BLOCK, even_share))
        self._budget = block_entries or self._fitting_budget()
        self.reader = LazyStep(Step.holding(self._key("reader"), dataset.read, "reader"))
        self.blocks = self.blocks_of(dataset.selected_genes)

    def blocks_of(self, genes: np.ndarray) -> list[np.ndarray]:
        entries = self._dataset.survey.entries
        # Part of a bundle takes as long as a whole one, so its tests alone never split it.
        tests = min(self._comparisons * ENTRIES_PER_TEST, self._budget // (2 * BUNDLE))
        blocks = cut_into_blocks(genes, entries[genes] + self._cost_of_reaching(genes) + tests, self._budget, BUNDLE)
        least = BUNDLE * self._comparisons * MEMORY_PER_TEST
        largest = max((int(entries[block].sum()) + max(tests * len(block), least) for block in blocks), default=0)
        self.footprint = replace(self.footprint, block_entries=max(self.footprint.block_entries, largest))
        return blocks

    def share(self, name: str, value: Any) -> Delayed:
        """Put a value into the graph once, so that it reaches a worker once however many tasks use it."""
        return LazyStep(Step.holding(self._key(name), value))

    def call(self, name: str, function: Callable[..., Any], *arguments: Any, part: int = 0) -> Delayed:
        """One task, such as a reduction. The tasks of a pass have one name, and a `part` each."""
        return LazyStep(self._step(self._key(name, part), function, arguments))

    def call_in_pass(self, name: str, function: Callable[..., Any], *arguments: Any, part: int) -> Delayed:
        """Like `call`, for a task that reads blocks. A checkpoint keeps its result however quick it was."""
        return LazyStep(replace(self._step(self._key(name, part), function, arguments), kind="pass"))

    def map_genes(
        self, name: str, function: Callable[..., Any], *arguments: Any, genes: np.ndarray | None = None
    ) -> list[Delayed]:
        """A pass: function(GeneBlock, *arguments) for each block of `genes`, by default of the genes to test."""
        blocks = self.blocks if genes is None else self.blocks_of(genes)
        return [
            self.call_in_pass(name, _read_and_apply, self.reader, block, function, *arguments, part=part)
            for part, block in enumerate(blocks)
        ]

    def compute(self, outputs: Sequence[Delayed], receive: Callable[[int, Any], None], description: str) -> None:
        """Hand each output's position and value to `receive` as soon as it is ready, and then forget it."""
        client, folders = active_client(), []
        with closing(Scratch(self.scratch)) as scratch:
            if client is not None and (self.scratch is not None or is_on_this_machine(client)):
                folders.append(scratch.folder)
            handover = scratch if folders else None
            if self._checkpoint is not None:
                folders.append(self._checkpoint.open(self._usual_budget, self._budget))
            check_workers(folders, self._store_probe())
            self.footprint.require_room(workers_in_use(self.footprint))

            missing = {position: _step_of(output) for position, output in enumerate(outputs)}
            tests_in_block = self._comparisons * len(self._dataset.selected_genes) // len(self.blocks)

            def tick_off(position: int, value: Any) -> None:
                receive(position, value)
                del missing[position]

            while missing:
                try:
                    stream(*self._graph(missing, handover), tick_off, description, tests_in_block)
                except DamagedFile as damaged:
                    if self._checkpoint is None or not self._checkpoint.discard(damaged.path):
                        raise

    def count_tasks(self, outputs: Sequence[Delayed]) -> tuple[int, int]:
        """The tasks that the outputs take, and how many of them a checkpoint spares."""
        steps = [_step_of(output) for output in outputs]
        total, kept = len(ancestry(steps)), self._kept(steps)
        return total, total - sum(step not in kept for step in ancestry(steps, kept.__contains__))

    def _graph(self, outputs: dict[int, Step], handover: Scratch | None) -> tuple[dict, dict[Hashable, list[int]]]:
        """The tasks left to do, and the positions of each output's key."""
        # A scheduler may still remember an earlier attempt, whose tasks did something else under the same names.
        attempt, kept = uuid.uuid4().hex[:8], self._kept(list(outputs.values()))

        def key_of(step: Step) -> Hashable:
            return step.key[0] + attempt, step.key[1]

        graph, guard = {}, (with_release, release()) if active_client() else ()
        for step in ancestry(outputs.values(), kept.__contains__):
            key = key_of(step)
            if step in kept:
                graph[key] = Task(key, load, self._checkpoint.path(step))  # type: ignore[union-attr]
            elif step.kind in ("value", "reader") and handover is not None:
                # By way of a file, per-cell arrays bypass the scheduler, and outlive any worker.
                path = handover.folder / uuid.uuid4().hex
                save(path, step.function())
                graph[key] = Task(key, load, path)
            else:
                graph[key] = step.task(key_of, *guard, *(self._checkpoint.keeper(step) if self._checkpoint else ()))
        positions: dict[Hashable, list[int]] = {}
        for position, step in outputs.items():
            positions.setdefault(key_of(step), []).append(position)
        return graph, positions

    def _kept(self, outputs: list[Step]) -> set[Step]:
        return set() if self._checkpoint is None else self._checkpoint.kept(ancestry(outputs))

    def _store_probe(self) -> Callable[[], Any] | None:
        """Reads the smallest gene that has an entry."""
        entries = self._dataset.survey.entries
        gene = np.array([np.where(entries > 0, entries, np.iinfo(np.int64).max).argmin()])
        return None if self._dataset.in_memory else partial(self._dataset.read, gene)

    def _cost_of_reaching(self, genes: np.ndarray) -> np.ndarray:
        """In entries. To reach a gene, a reader passes those that lie before it in its chunk, or in each cell's row."""
        offsets = offsets_of(self._dataset.survey.entries)
        skipped = offsets[genes] - np.append(0, offsets[genes + 1])[:-1]
        costs = (skipped if self._dataset.in_memory else skipped.clip(max=CHUNK_ENTRIES)) / 2
        return (costs * min(1, MOST_BLOCKS_FOR_REACHING * self._budget / max(costs.sum(), 1))).astype(np.int64)

    def _fitting_budget(self) -> int:
        budget = self._usual_budget
        if self._checkpoint is not None:
            # Blocks that were cut for smaller workers are reused only if they are cut the same way again.
            budget = self._checkpoint.earlier_budget(budget)
        workers = workers_in_use(replace(self.footprint, block_entries=budget))
        while budget >= 2 * SMALLEST_BLOCK and not replace(self.footprint, block_entries=budget).suits(workers):
            budget //= 2
        return budget

    def _key(self, name: str, part: int = 0) -> tuple[str, int]:
        self._uses[name, part] += 1
        return f"{name}-{self._job}{self._uses[name, part]}", part

    def _step(self, key: tuple[str, int], function: Callable[..., Any], arguments: tuple[Any, ...]) -> Step:
        needs = []

        def need(lazy: Delayed) -> Step:
            needs.append(_step_of(lazy))
            return needs[-1]

        arguments = substitute(arguments, Delayed, need)
        return Step(key, function, arguments, tuple(needs))


def _step_of(lazy: Delayed) -> Step:
    if not isinstance(lazy, LazyStep):
        raise TypeError(f"{lazy} was not made by the engine. Take an item or an attribute with Engine.call.")
    return lazy.step


def _read_and_apply(
    read: Callable[[np.ndarray], GeneBlock], genes: np.ndarray, function: Callable[..., Any], *arguments: Any
) -> Any:
    return function(read(genes), *arguments)
