"""The last reduction: every block's columns become one corrected, ordered table, a run of comparisons at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from sigemd_dask.cpus import thread_count
from sigemd_dask.design import Row
from sigemd_dask.engine.gathering import Blocks, BlocksInMemory
from sigemd_dask.engine.threads import StoppableThreads
from sigemd_dask.methods.common.base import Columns, Method, join_columns, with_pvalues
from sigemd_dask.methods.common.columns import is_tested
from sigemd_dask.methods.common.correction import CORRECTION_READS, corrected_columns
from sigemd_dask.methods.common.ordering import sortable, stable_order
from sigemd_dask.results.effects import CHANGES, beyond_threshold, changes, with_effects
from sigemd_dask.results.whole_columns import WholeColumns

LAST_COLUMNS = ("shape_pvalue", "shape_padj", "weight", "score", "pvalue", "neg_log10_p", "padj", "significant")
ROWS_AT_ONCE = 500_000
ROWS_IN_CACHE = 80_000  # a piece of the table whose working arrays stay in the processor's cache
MOST_THREADS = 8  # that build pieces side by side; each holds its piece a few times over


@dataclass(frozen=True)
class TableLayout:
    """All that the table needs besides the numbers."""

    method: Method
    genes: pd.DataFrame  # "gene" and perhaps "symbol", for the tested genes
    fdr: float
    correct: str
    finish: Callable[[pd.DataFrame], pd.DataFrame] | None = None  # adds columns to the rows of whole comparisons
    weighted: bool = True  # whether the correction uses the weights that the method gives
    min_log2fc: float = 0


@dataclass(frozen=True)
class BlockTable:
    """The table, built from the blocks whenever it is asked for."""

    layout: TableLayout
    blocks: Blocks
    rows: Sequence[Row]

    def __reduce__(self) -> tuple[Any, ...]:
        return pd.DataFrame, (self.load(),)

    def frames(self) -> Iterator[pd.DataFrame]:
        """The table in order, in pieces of whole comparisons."""
        for run in self._runs(len(self.rows), ROWS_AT_ONCE):
            frame = self._frame(self.rows[run])
            frame.index += run.start * len(self.layout.genes)
            yield frame

    def load(self, room: Columns | None = None) -> pd.DataFrame:
        """`room` holds the blocks' columns, if the table may be written over them."""
        return self._frame(self.rows, room)

    def _runs(self, comparisons: int, rows: int, threads: int = 1) -> list[slice]:
        """Even runs of whole comparisons with at most so many rows: one, or else as many for each thread."""
        count = math.ceil(comparisons / max(1, rows // len(self.layout.genes)))
        if count > 1:
            count = min(comparisons, math.ceil(count / threads) * threads)
        return [slice(comparisons * run // count, comparisons * (run + 1) // count) for run in range(count)]

    def _frame(self, rows: Sequence[Row], room: Columns | None = None) -> pd.DataFrame:
        """It is filled in place, since joining pieces would hold them twice."""
        together = self._corrected_together if self.layout.correct == "all" else None
        sides = ("group", "reference") if rows[0].within is None else ("group", "reference", "within")
        labels = {**self.layout.genes, **{name: [getattr(row, name) for row in rows] for name in sides}}
        labels |= {**self.layout.method.labels, "change": CHANGES}
        filled = WholeColumns((len(rows), len(self.layout.genes)), labels, room or {})

        def fill(run: slice) -> None:
            genes, columns = self._ordered(rows[run], together, partial(filled.places_for, run))
            of_rows = np.arange(run.start, run.stop)[:, None]
            filled.put(run, dict.fromkeys(self.layout.genes, genes) | dict.fromkeys(sides, of_rows) | columns)

        count = min(thread_count(), MOST_THREADS)
        runs = self._runs(len(rows), min(ROWS_AT_ONCE, max(ROWS_IN_CACHE, self.blocks.fewest_rows)), count)
        with StoppableThreads(count) as threads:
            each = threads.map if len(runs) > 1 else map
            list(each(fill, runs))
            frame = filled.finish(each)
        return frame if self.layout.finish is None else self.layout.finish(frame)

    def _ordered(
        self, rows: Sequence[Row], together: Columns | None, places_for: Callable[[Columns], Columns]
    ) -> tuple[np.ndarray, Columns]:
        """The rows' genes in order of significance, and their columns, which are written to `places_for(columns)`."""
        method = self.layout.method
        numbers, position = np.unique([row.comparison for row in rows], return_inverse=True)
        columns = self._corrected(numbers, together)
        places = self._by_significance(columns)[position]
        names = [
            *(name for name in columns if name not in LAST_COLUMNS),
            *(name for name in LAST_COLUMNS if name in columns),
        ]
        targets = places_for(columns)
        # In this mode, `take` writes to a copy first only where a column is ordered in place.
        columns = {name: columns[name].take(places, None, targets[name], "clip") for name in names}
        if any(mirrored := [row.mirrored for row in rows]):
            for name, values in method.mirror({name: values[mirrored] for name, values in columns.items()}).items():
                columns[name][mirrored] = values
        if method.has_errors:
            columns["change"] = changes(columns)
        return places - position[:, None] * places.shape[1], columns

    def _by_significance(self, columns: Columns) -> np.ndarray:
        """Places in the flattened columns: by p-value, then by the size of the effect, then by name."""
        shape = columns["neg_log10_p"].shape
        places = self._by_name + np.arange(shape[0])[:, None] * shape[1]
        for key in (np.abs(columns[self.layout.method.effect]), columns["neg_log10_p"]):
            places = places.take(stable_order(~sortable(key).take(places)))
        return places

    def _corrected(self, comparisons: np.ndarray, together: Columns | None) -> Columns:
        columns, tested = self._uncorrected(comparisons)
        if self.layout.method.has_errors:
            columns = with_effects(columns, tested, self.layout.min_log2fc)
        if together is not None:
            own = np.searchsorted(self._comparisons, comparisons)
            columns |= {name: values[own] for name, values in together.items()}
        else:
            columns |= corrected_columns(columns, tested, self.layout.weighted)
        return columns | {"significant": columns["padj"] <= self.layout.fdr}

    def _uncorrected(self, comparisons: np.ndarray) -> tuple[Columns, np.ndarray]:
        """Their columns, and which genes count as tested."""
        columns = self.blocks.read(comparisons)
        tested = is_tested(columns)
        columns["neg_log10_p"] = np.where(tested, columns["neg_log10_p"], 0).clip(0) + 0.0
        columns["pvalue"] = np.where(tested, with_pvalues(columns)["pvalue"], 1)
        if "shape_pvalue" in columns:  # only a gene that differs can differ in shape
            columns["shape_pvalue"] = np.maximum(columns["shape_pvalue"], columns["pvalue"])
        return columns, tested

    @cached_property
    def _comparisons(self) -> np.ndarray:
        return np.unique([row.comparison for row in self.rows])

    @cached_property
    def _corrected_together(self) -> Columns:
        runs = []
        for run in self._runs(len(self._comparisons), ROWS_AT_ONCE):
            columns, tested = self._uncorrected(self._comparisons[run])
            if self.layout.min_log2fc:
                columns = beyond_threshold(columns, self.layout.min_log2fc)
            runs.append({name: columns[name] for name in CORRECTION_READS if name in columns} | {"tested": tested})
        as_one_row = {name: values.reshape(1, -1) for name, values in join_columns(runs, 0).items()}
        corrected = corrected_columns(as_one_row, as_one_row["tested"], self.layout.weighted)
        return {name: values.reshape(len(self._comparisons), -1) for name, values in corrected.items()}

    @cached_property
    def _by_name(self) -> np.ndarray:
        # Names break the last ties, so that the order of the input's genes leaves no trace.
        names = self.layout.genes["gene"].tolist()
        return np.array(sorted(range(len(names)), key=names.__getitem__), np.intp)


def consume(layout: TableLayout, blocks: BlocksInMemory, rows: Sequence[Row]) -> pd.DataFrame:
    """The whole table, written over the blocks' own arrays, so that its numbers take their memory only once."""
    comparisons = [row.comparison for row in rows]
    if len(set(comparisons)) < len(rows):  # A comparison that is shown both ways round has room for one of them.
        return BlockTable(layout, blocks, rows).load()
    blocks.keep(comparisons)
    rows = [row._replace(comparison=number) for number, row in enumerate(rows)]
    return BlockTable(layout, blocks, rows).load(blocks.columns)
