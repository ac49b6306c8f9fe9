"""The last reduction: every block's columns become one corrected, ordered table, a run of comparisons at a time."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sigemd_dask.design import Row
from sigemd_dask.engine.passes import Folder
from sigemd_dask.io.files import check_writable, reporting_full_disk
from sigemd_dask.io.matrix import runs_of
from sigemd_dask.io.scratch import FULL_SCRATCH_REMEDY
from sigemd_dask.methods.base import Columns, Method, with_pvalues
from sigemd_dask.methods.columns import is_tested
from sigemd_dask.methods.correction import benjamini_hochberg

LAST_COLUMNS = ("pvalue", "neg_log10_p", "padj", "significant")
ROWS_AT_ONCE = 500_000
BYTES_IN_MEMORY = 2**26


class Blocks:
    """The blocks' columns, taken in any order and read back by comparison.

    Past a small size they lie in a file that has no name, and so cannot outlive the process.
    """

    def __init__(self, scratch: Folder = None) -> None:
        self._folder = check_writable(Path(scratch or tempfile.gettempdir(), "blocks"), overwrite=True).parent
        self._folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY, dir=str(self._folder))  # noqa: SIM115
        self._places: dict[int, tuple[int, int, np.dtype]] = {}  # offset, genes and record of each block
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, position: int, columns: Columns) -> None:
        records = np.rec.fromarrays(list(columns.values()), [(name, each.dtype) for name, each in columns.items()])
        self._places[position] = self._file.seek(0, 2), records.shape[1], records.dtype
        with reporting_full_disk(f"the table's blocks in {self._folder}", FULL_SCRATCH_REMEDY):
            self._file.write(records.tobytes())

    def read(self, comparisons: np.ndarray) -> Columns:
        """Takes ascending numbers."""
        runs = runs_of(comparisons)
        blocks = [self._records(runs, *self._places[position]) for position in sorted(self._places)]
        return {name: np.concatenate([block[name] for block in blocks], 1) for name in blocks[0].dtype.names or ()}

    def _records(self, runs: list[tuple[int, int]], offset: int, genes: int, record: np.dtype) -> np.ndarray:
        width, pieces = genes * record.itemsize, []
        with self._lock:
            for start, stop in runs:
                self._file.seek(offset + start * width)
                pieces.append(self._file.read((stop - start) * width))
        return np.frombuffer(b"".join(pieces), record).reshape(-1, genes)


@dataclass(frozen=True)
class TableLayout:
    """All that the table needs besides the numbers."""

    method: Method
    genes: pd.DataFrame  # "gene" and perhaps "symbol", for the tested genes
    fdr: float
    correct: str
    finish: Callable[[pd.DataFrame], pd.DataFrame] | None = None  # adds columns to the rows of whole comparisons


@dataclass(frozen=True)
class Table:
    """The table, built from the blocks whenever it is asked for."""

    layout: TableLayout
    blocks: Blocks
    rows: Sequence[Row]

    def __len__(self) -> int:
        return len(self.rows) * len(self.layout.genes)

    def __reduce__(self) -> tuple[Any, ...]:
        return pd.DataFrame, (self.load(),)

    def frames(self) -> Iterator[pd.DataFrame]:
        """The table in order, in pieces of whole comparisons."""
        genes = len(self.layout.genes)
        for run in self._runs(len(self.rows)):
            frame = self._frame(self.rows[run])
            frame.index += run.start * genes
            yield frame if self.layout.finish is None else self.layout.finish(frame)

    def load(self) -> pd.DataFrame:
        """The whole table. Its numbers are filled in place, since joining the pieces would hold them twice."""
        numbers: dict[str, np.ndarray] = {}
        texts: dict[str, list[pd.Series]] = {}
        start = 0
        for frame in self.frames():
            if len(frame) == len(self):
                return frame
            for name, column in frame.items():
                if isinstance(column.dtype, np.dtype):
                    if name not in numbers:
                        numbers[name] = np.empty(len(self), column.dtype)
                    numbers[name][start : start + len(frame)] = column
                else:
                    texts.setdefault(name, []).append(column.copy())
            start += len(frame)
        columns = {name: pd.concat(pieces, ignore_index=True) for name, pieces in texts.items()} | numbers
        return pd.DataFrame({name: columns[name] for name in frame.columns}, copy=False)

    def _runs(self, comparisons: int) -> list[slice]:
        step = max(1, ROWS_AT_ONCE // len(self.layout.genes))
        return [slice(start, start + step) for start in range(0, comparisons, step)]

    def _frame(self, rows: Sequence[Row]) -> pd.DataFrame:
        method = self.layout.method
        numbers, position = np.unique([row.comparison for row in rows], return_inverse=True)
        columns, tested = self._uncorrected(numbers)
        if self.layout.correct == "all":
            columns["padj"] = self._adjusted_together[np.searchsorted(self._comparisons, numbers)]
        else:
            columns["padj"] = benjamini_hochberg(columns["pvalue"], tested)
        columns["significant"] = columns["padj"] <= self.layout.fdr
        columns = {name: columns[name] for name in [*(n for n in columns if n not in LAST_COLUMNS), *LAST_COLUMNS]}

        by_name, effect, significance = self._by_name, columns[method.effect], columns["neg_log10_p"]
        order = np.empty((len(rows), len(by_name)), np.int32)
        for index, number in enumerate(position):
            order[index] = by_name[np.lexsort((-np.abs(effect[number, by_name]), -significance[number, by_name]))]

        mirrored = np.array([row.mirrored for row in rows])
        mirror = method.mirror({name: values[position[mirrored]] for name, values in columns.items()})
        table = self._labels(rows, order)
        for name in list(columns):
            values = columns.pop(name)[position]
            values[mirrored] = mirror[name]
            values = np.take_along_axis(values, order, 1).ravel()
            table[name] = _texts(method.labels[name], values) if name in method.labels else values
        return pd.DataFrame(table, copy=False)

    def _uncorrected(self, comparisons: np.ndarray) -> tuple[Columns, np.ndarray]:
        """Their columns, and which genes count as tested."""
        columns = self.blocks.read(comparisons)
        tested = is_tested(columns)
        columns["neg_log10_p"] = np.where(tested, columns["neg_log10_p"], 0).clip(0) + 0.0
        columns["pvalue"] = np.where(tested, with_pvalues(columns)["pvalue"], 1)
        return columns, tested

    @cached_property
    def _comparisons(self) -> np.ndarray:
        return np.unique([row.comparison for row in self.rows])

    @cached_property
    def _adjusted_together(self) -> np.ndarray:
        shape = len(self._comparisons), len(self.layout.genes)
        pvalues, tested = np.empty(shape), np.empty(shape, bool)
        for run in self._runs(len(pvalues)):
            columns, tested[run] = self._uncorrected(self._comparisons[run])
            pvalues[run] = columns["pvalue"]
        return benjamini_hochberg(pvalues.reshape(1, -1), tested.reshape(1, -1)).reshape(shape)

    @cached_property
    def _by_name(self) -> np.ndarray:
        # Names break the last ties, so that the order of the input's genes leaves no trace.
        return np.argsort(self.layout.genes["gene"].to_numpy(object), kind="stable")

    def _labels(self, rows: Sequence[Row], order: np.ndarray) -> dict[str, object]:
        table = {name: _texts(labels.tolist(), order.ravel()) for name, labels in self.layout.genes.items()}
        row_number = np.repeat(np.arange(len(rows), dtype=np.int32), order.shape[1])
        for name in ("group", "reference") if rows[0].within is None else ("group", "reference", "within"):
            table[name] = _texts([getattr(row, name) for row in rows], row_number)
        return table


def _texts(labels: Sequence[str], codes: np.ndarray) -> object:
    return pd.Series(labels).take(codes).reset_index(drop=True)
