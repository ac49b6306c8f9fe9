"""The table's columns, which threads fill side by side, each a run of comparisons at a time."""

import ctypes
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from operator import methodcaller
from typing import Any, Protocol

import numpy as np
import pandas as pd

from sigemd_dask.methods.common.base import Columns


class WholeColumns:
    """Numbers are written over the blocks' own arrays, where those may be given up."""

    def __init__(self, shape: tuple[int, int], labels: Mapping[str, Any], room: Columns) -> None:
        """`labels` holds the texts of the columns that are given as codes, and `room` the blocks' arrays."""
        self._shape, self._labels, self._room = shape, labels, room
        self._numbers, self._lock = Columns(), threading.Lock()
        self._texts: dict[str, _TextColumn] = {}
        self._names: list[str] = []

    def places_for(self, run: slice, columns: Columns) -> Columns:
        """Where a run's columns are to be written, once they are in order."""
        kinds = {name: values.dtype for name, values in columns.items() if name not in self._labels}
        with self._lock:
            self._numbers = self._numbers or self._allot(kinds, columns.keys())
        shape = run.stop - run.start, self._shape[1]
        return {
            name: self._numbers[name][run] if name in kinds else np.empty(shape, values.dtype)
            for name, values in columns.items()
        }

    def _allot(self, kinds: dict[str, np.dtype], shown: Collection[str]) -> Columns:
        """A column that is shown may still be read from its array, so that goes to no other column."""
        spare, numbers = [name for name in self._room if name not in shown], Columns()
        for name, kind in kinds.items():
            fitting = [each for each in (name, *spare) if each in self._room and self._room[each].dtype == kind]
            numbers[name] = self._room[fitting[0]] if fitting else np.empty(self._shape, kind)
            spare = [each for each in spare if each not in fitting[:1]]
        return numbers

    def put(self, run: slice, columns: Columns) -> None:
        """Take a run's columns, in the table's order. Its numbers are in place already."""
        self._names = list(columns)
        for name in filter(self._labels.__contains__, columns):
            with self._lock:
                if name not in self._texts:
                    self._texts[name] = _text_column(self._labels[name], self._shape)
            self._texts[name].put(run, columns[name])

    def finish(self, each: Callable[..., Iterable[pd.Series]]) -> pd.DataFrame:
        """`each` is a `map`."""
        texts = dict(zip(self._texts, each(methodcaller("finish"), self._texts.values()), strict=True))
        columns = {name: texts[name] if name in texts else self._numbers[name].ravel() for name in self._names}
        return pd.DataFrame(columns, copy=False)


class _TextColumn(Protocol):
    def put(self, run: slice, codes: np.ndarray) -> None:
        """Write the labels at these positions: one for each comparison and gene, or one for each comparison."""

    def finish(self) -> pd.Series: ...


def _text_column(labels: Any, shape: tuple[int, int]) -> _TextColumn:
    """A column of comparisons by genes, of the type that this release of pandas gives to text."""
    distinct = pd.Series(labels)
    return _Objects(distinct.to_numpy(), shape) if distinct.dtype == object else _Codes(distinct, shape)


class _Objects:
    """Python's strings. Writing them holds the GIL, so the slow first touch of their memory is done without it."""

    def __init__(self, labels: np.ndarray, shape: tuple[int, int]) -> None:
        self._labels = labels
        # np.empty would write None to every item. An iterator's new array holds null pointers, which stand for None.
        iterator = np.nditer([None], ["refs_ok"], [["writeonly", "allocate"]], [object], "C", itershape=shape)
        self._values = iterator.operands[0]

    def put(self, run: slice, codes: np.ndarray) -> None:
        values = self._values[run]
        ctypes.memset(values.ctypes.data, 0, values.nbytes)
        differs = codes != codes[:, -1:]
        if 2 * np.count_nonzero(differs) > values.size:
            self._labels.take(codes, None, values, "clip")  # In its default mode, `take` would write to a copy first.
            return
        # Most columns repeat one label in a comparison, and `fill` takes a tenth of the time of `take`.
        for row, label in zip(values, self._labels[codes[:, -1]], strict=True):
            row.fill(label)
        values.put(np.flatnonzero(differs), self._labels[codes[differs]])

    def finish(self) -> pd.Series:
        # With a type given, pandas does not search the rows for dates.
        return pd.Series(self._values.ravel(), dtype=object, copy=False)


class _Codes:
    """Arrow's strings lie end to end, so they are made at once. In chunks, each choice of rows would copy them all."""

    def __init__(self, labels: pd.Series, shape: tuple[int, int]) -> None:
        self._labels, self._codes = labels, np.empty(shape, np.min_scalar_type(len(labels)))

    def put(self, run: slice, codes: np.ndarray) -> None:
        self._codes[run] = codes

    def finish(self) -> pd.Series:
        codes = self._codes.ravel()
        del self._codes
        return pd.Series(self._labels.array.take(codes), copy=False)
