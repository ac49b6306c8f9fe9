"""Graphs that survey a matrix and turn it from the order of cells into the order of genes."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import dask
import numpy as np

from sigemd_dask.engine.progress import active_client, compute
from sigemd_dask.io.matrix import CompressedMatrix, Matrix, canonical, cut, offsets_of
from sigemd_dask.io.memory import CellsOfColumns, MemoryReader, lies_in_memory
from sigemd_dask.io.values import BlockSurvey, Findings, ScaleClues, conclude, examine, merge

SURVEY_ENTRIES = 2**21


def map_tasks(function: Callable[..., Any], tasks: Iterable[tuple], description: str, *, portable: bool) -> list[Any]:
    """function(*task) for each task. Unless portable, they stay in this process, where their data is."""
    # As one node of the graph, whatever the function holds reaches each worker once.
    shared = dask.delayed(function, traverse=False, name=f"ingest-{uuid4().hex}")
    calls = [dask.delayed(_call, pure=False)(shared, *task) for task in tasks]
    elsewhere = active_client() is not None or dask.config.get("scheduler", None) in ("processes", "multiprocessing")
    with dask.config.set(scheduler="threads") if elsewhere and not portable else nullcontext():
        return list(compute(dask.delayed(list)(calls), description))


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def load(matrix: Matrix, clues: ScaleClues) -> tuple[Findings, MemoryReader]:
    """Read a small matrix whole, and keep it by gene."""
    rows = matrix.read(0, matrix.n_rows)
    cells, found = examine(rows if matrix.by_cell else canonical(rows).T.tocsr(), clues)
    genes = cells.tocsc()
    by_gene = CompressedMatrix(genes.indptr, genes.indices, genes.data, genes.shape, by_cell=False)
    return conclude(found, clues), MemoryReader(by_gene, by_gene.offsets, found.value_type)


def survey_in_place(matrix: Matrix, clues: ScaleClues) -> tuple[Findings, MemoryReader] | None:
    """Survey a matrix in memory, or return None if genes cannot be served from it as it is."""
    if not lies_in_memory(matrix):
        return None
    cells = matrix
    if isinstance(matrix, CompressedMatrix) and not matrix.by_cell:
        detected = _detected_by_cell(matrix)
        if detected is None:
            return None
        cells = CellsOfColumns(matrix, detected)
    elif not matrix.read(*cut(matrix.offsets, SURVEY_ENTRIES)[0]).has_canonical_format:
        return None
    found, _ = _survey(cells, clues, SURVEY_ENTRIES, _survey_block)
    if not found.as_given:
        return None
    return conclude(found, clues), MemoryReader(matrix, offsets_of(found.survey.entries), found.value_type)


def _detected_by_cell(matrix: CompressedMatrix) -> np.ndarray | None:
    """Each cell's nonzero entries in a CSC matrix, or None unless its indices ascend."""

    def count(ranges: np.ndarray) -> np.ndarray | None:
        detected = np.zeros(matrix.n_columns, np.int64)
        for start, stop in ranges:
            genes = matrix.read(start, stop)
            if not genes.has_canonical_format:
                return None
            detected += np.bincount(canonical(genes).indices, minlength=len(detected))
        return detected

    # Few tasks, since each returns a number for every cell.
    ranges = np.array(cut(matrix.offsets, max(SURVEY_ENTRIES, matrix.n_columns)))
    counts = map_tasks(count, zip(np.array_split(ranges, min(len(ranges), 16))), "Checking", portable=False)
    return None if any(part is None for part in counts) else np.sum(counts, axis=0)


def _survey_block(matrix: Matrix, clues: ScaleClues, start: int, stop: int) -> tuple[BlockSurvey, None]:
    return examine(matrix.read(start, stop), clues)[1], None


def _survey(matrix: Matrix, clues: ScaleClues, entries: int, task: Callable[..., Any]) -> tuple[BlockSurvey, list[Any]]:
    results = map_tasks(
        partial(task, matrix, clues), cut(matrix.offsets, entries), "Reading cells", portable=matrix.portable
    )
    blocks = [block for block, _ in results]
    if len({block.scale for block in blocks}) > 1:
        # Some blocks of a log-transformed matrix held only whole numbers, and passed for counts.
        return _survey(matrix, replace(clues, trust_integers=False), entries, task)
    return merge(blocks), [kept for _, kept in results]
