"""Where the blocks' columns wait. They arrive by gene and in any order, and are read back by comparison."""

import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from sigemd_dask.cpus import thread_count
from sigemd_dask.engine.passes import Folder
from sigemd_dask.engine.threads import StoppableThreads
from sigemd_dask.io.files import check_writable, reporting_full_disk
from sigemd_dask.io.matrix import offsets_of, runs_of
from sigemd_dask.io.scratch import FULL_SCRATCH_REMEDY

ROWS_PER_READ = 1000


class Blocks(Protocol):
    """Each column is an array of comparisons by genes."""

    @property
    def fewest_rows(self) -> int:
        """How many rows of the table make a read worth its fixed cost."""

    def add(self, position: int, columns: dict[str, np.ndarray]) -> None: ...

    def read(self, comparisons: np.ndarray) -> dict[str, np.ndarray]:
        """The columns, for ascending numbers. They may be views."""


class BlocksInMemory:
    """Each block is copied to its place in whole columns."""

    fewest_rows = 0

    def __init__(self, genes_in_blocks: Sequence[int]) -> None:
        self.columns: dict[str, np.ndarray] = {}
        self._starts = offsets_of(np.array(genes_in_blocks))

    def add(self, position: int, columns: dict[str, np.ndarray]) -> None:
        def place(name: str) -> None:
            self.columns[name][:, self._starts[position] : self._starts[position + 1]] = columns[name]

        if self.columns:
            list(map(place, self.columns))
            return
        # As one allocation, even a small table gets the system's large pages, which are far quicker to map.
        kinds = Counter(own.dtype for own in columns.values())
        shape = len(next(iter(columns.values()))), self._starts[-1]
        arrays = {kind: iter(np.empty((count, *shape), kind)) for kind, count in kinds.items()}
        self.columns = {name: next(arrays[own.dtype]) for name, own in columns.items()}
        # The first block touches all of those pages, which can take seconds, and no task is started meanwhile.
        with StoppableThreads(thread_count()) as threads:
            list(threads.map(place, self.columns))

    def read(self, comparisons: np.ndarray) -> dict[str, np.ndarray]:
        runs = runs_of(comparisons)
        chosen = slice(*runs[0]) if len(runs) == 1 else comparisons
        return {name: whole[chosen] for name, whole in self.columns.items()}

    def keep(self, comparisons: Sequence[int]) -> None:
        """Drop all others, and number these from 0. One column at a time is held twice."""
        for name, whole in self.columns.items():
            if not np.array_equal(comparisons, np.arange(len(whole))):
                whole[: len(comparisons)] = whole.take(comparisons, 0)
                self.columns[name] = whole[: len(comparisons)]


class BlocksOnDisk:
    """The blocks lie in a file that has no name, and so cannot outlive the process."""

    def __init__(self, scratch: Folder = None) -> None:
        self._folder = check_writable(Path(scratch or tempfile.gettempdir(), "blocks"), overwrite=True).parent
        self._folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._places: dict[int, tuple[int, int]] = {}  # each block's offset and genes
        self._types: dict[str, np.dtype] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    @property
    def fewest_rows(self) -> int:
        return ROWS_PER_READ * len(self._places)

    def add(self, position: int, columns: dict[str, np.ndarray]) -> None:
        """For each comparison, a block keeps one column's values after another's."""
        self._types = self._types or {name: values.dtype for name, values in columns.items()}
        parts = [np.ascontiguousarray(columns[name], kind) for name, kind in self._types.items()]
        content = np.concatenate([part.view(np.uint8) for part in parts], 1)
        self._places[position] = self._file.seek(0, 2), parts[0].shape[1]
        with reporting_full_disk(f"the table's blocks in {self._folder}", FULL_SCRATCH_REMEDY):
            self._file.write(content.data)

    def read(self, comparisons: np.ndarray) -> dict[str, np.ndarray]:
        runs, places = runs_of(comparisons), [self._places[position] for position in sorted(self._places)]
        ends = np.cumsum([kind.itemsize for kind in self._types.values()]).tolist()
        with self._lock:
            parts = [(self._bytes(runs, offset, genes * ends[-1]), genes) for offset, genes in places]
        return {
            name: np.concatenate([part[:, (end - kind.itemsize) * n : end * n] for part, n in parts], 1).view(kind)
            for (name, kind), end in zip(self._types.items(), ends, strict=True)
        }

    def _bytes(self, runs: list[tuple[int, int]], offset: int, width: int) -> np.ndarray:
        content, done = np.empty((sum(stop - start for start, stop in runs), width), np.uint8), 0
        for start, stop in runs:
            self._file.seek(offset + start * width)
            self._file.readinto(content[done : done + stop - start].data)  # type: ignore[attr-defined]
            done += stop - start
        return content
