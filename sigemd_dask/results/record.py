"""A run's table, with what was compared and how."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import pandas as pd

from sigemd_dask.design import FEWEST_CELLS_IN_SAMPLE
from sigemd_dask.errors import InputError, examples
from sigemd_dask.io.cells.labels import label_text
from sigemd_dask.io.inputs import Inputs
from sigemd_dask.methods.common.columns import gene_names, label_columns
from sigemd_dask.network.reading import read_network
from sigemd_dask.network.vote import GeneNetwork
from sigemd_dask.notes import NetworkNote
from sigemd_dask.results.distributions import Distributions
from sigemd_dask.results.effects import squared_differences
from sigemd_dask.results.legend import legend
from sigemd_dask.version import __version__

TOP_GENES = 5
ROWS_SUMMARIZED_AT_ONCE = 2**17

Deferred: TypeAlias = pd.DataFrame | Callable[[], pd.DataFrame] | None


class LazyTable(Protocol):
    """A table that lies on disk."""

    def load(self) -> pd.DataFrame: ...

    def frames(self) -> Iterator[pd.DataFrame]:
        """Its rows in order, a few whole comparisons at a time."""


class Record:
    """The data of a `Result`, which describes them. All that shows or keeps a result takes this."""

    def __init__(
        self,
        table: pd.DataFrame | LazyTable,
        *,
        comparisons: pd.DataFrame,
        skipped: pd.DataFrame,
        notes: tuple[str, ...],
        options: dict[str, Any],
        details: dict[str, Any],
        scale: str,
        version: str = __version__,
        samples: pd.DataFrame | None = None,
        summary: Deferred = None,
        edges: Deferred = None,
        distributions: Distributions | None = None,
        inputs: Inputs | None = None,
        file: Path | None = None,
    ) -> None:
        self._table = table
        self.comparisons = comparisons
        self.skipped = skipped
        self.samples = samples
        self.notes = notes
        self.options = options
        self.details = details
        self.scale = scale
        self.version = version
        self._summary = summary
        self._edges = edges
        self.distributions = distributions
        self.inputs = inputs or Inputs()  # which no file written from this result may replace
        self.file = file  # from which it was loaded

    @property
    def min_cells(self) -> int:
        """The fewest cells that made a sample count on a side. Early results do not record it."""
        return int(self.options.get("min_cells") or FEWEST_CELLS_IN_SAMPLE)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each comparison and gene, in order of group and then of significance."""
        if not isinstance(self._table, pd.DataFrame):
            self._table = self._table.load()
        return self._table

    def frames(self) -> Iterator[pd.DataFrame]:
        """The table in pieces of whole comparisons, for one that is too large to load."""
        return iter([self._table]) if isinstance(self._table, pd.DataFrame) else self._table.frames()

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each comparison.

        It has the `genes` tested, those `called`, how many of these are `up` and `down` by the sign of `log2fc`, the
        most significant as `top_genes`, and their `change` as `top_changes`. `distance` is the size of the whole
        effect: how far apart the sides' mean profiles lie, in log2 units, once the noise is shrunk away.
        """
        if not isinstance(self._summary, pd.DataFrame):
            self._summary = _summarize(self) if self._summary is None else self._summary()
        return self._summary

    @property
    def legend(self) -> pd.DataFrame:
        """A row for each `column` of the table, with its `meaning`."""
        return legend(next(self.frames()).columns)

    @property
    def edges(self) -> pd.DataFrame | None:
        """The network's edges among the tested genes, as `gene` and `neighbor`; None without a network."""
        if callable(self._edges):
            self._edges = self._edges()
        return self._edges

    def level(self, within: object = None) -> str | None:
        """The level of the run's `within` that is meant, which may go unsaid if there is only one."""
        if "within" not in self.comparisons:
            if within is not None:
                raise InputError("This result was computed without within, so leave it out here too.")
            return None
        levels = self.comparisons["within"].unique().tolist()
        if within is None and len(levels) == 1:
            return str(levels[0])
        if within is None or label_text(within) not in levels:
            raise InputError(f"Choose a level of {self.options['within']!r} with within=: {examples(levels, 20)}.")
        return label_text(within)

    def with_network(self, network: Any) -> Self:
        """A copy in which each gene's neighbours have voted: `significant_network`, `neighbors_de` and `neighbors`.

        Args:
            network: a file, a DataFrame of edges or a `Network`.
        """
        inputs = Inputs(self.inputs, network)
        with inputs.watching():
            edges = read_network(network)
        first = next(self.frames())
        number = first.groupby(label_columns(first), sort=False).ngroup().to_numpy()
        if (np.diff(number) < 0).any() or len(set(np.bincount(number))) != 1:
            raise InputError(
                "result.table was sorted or filtered in place. Run or load the result again, and edit a copy."
            )
        matched = GeneNetwork.matched(edges, first[number == 0])
        voted, table = copy.copy(self), self._table
        voted._table = matched.vote(table) if isinstance(table, pd.DataFrame) else _VotedTable(table, matched)
        voted.inputs = inputs
        note_vote(voted, matched)
        return voted


@dataclass(frozen=True)
class _VotedTable:
    """A table on disk, voted on as it is read."""

    table: LazyTable
    network: GeneNetwork

    def load(self) -> pd.DataFrame:
        return self.network.vote(self.table.load())

    def frames(self) -> Iterator[pd.DataFrame]:
        return map(self.network.vote, self.table.frames())


def note_vote(result: Record, network: GeneNetwork) -> None:
    """Say in a result that this network voted, in place of any earlier one."""
    note = NetworkNote(
        f"The network holds {network.details['network_genes']:,} of the {len(network.genes):,} genes, "
        f"with {network.details['network_edges']:,} edges among them."
    )
    result.notes = (*(other for other in result.notes if not isinstance(other, NetworkNote)), note)
    result.options = result.options | {"network": network.option}
    result.details = result.details | network.details
    result._edges, result._summary = network.edges, None


def comparison_numbers(rows: pd.DataFrame, comparisons: pd.DataFrame) -> np.ndarray:
    """For each row of the table, its row of `comparisons`."""
    labels = label_columns(comparisons)
    # Looking labels up is slow, so it is done once for each run of rows that share them.
    is_first = np.zeros(len(rows), bool)
    is_first[:1] = True
    for name in labels:
        texts = rows[name].values
        is_first[1:] |= np.asarray(texts[1:] != texts[:-1])
    firsts = np.flatnonzero(is_first)
    known = {
        key: number for number, key in enumerate(zip(*(comparisons[name].tolist() for name in labels), strict=True))
    }
    keys = zip(*(rows[name].values[firsts] for name in labels), strict=True)
    return np.array([known.get(key, -1) for key in keys], np.intp).repeat(np.diff(firsts, append=len(rows)))


def _small_pieces(result: Record) -> Iterator[pd.DataFrame]:
    for frame in result.frames():
        for start in range(0, len(frame), ROWS_SUMMARIZED_AT_ONCE):
            yield frame.iloc[start : start + ROWS_SUMMARIZED_AT_ONCE]


def _summarize(result: Record) -> pd.DataFrame:
    """Reads the table piece by piece, so that one on disk is never held whole, and the working arrays stay small."""
    comparisons, n_rows = result.comparisons, 0
    cells = comparisons[["cells_group", "cells_reference"]].to_numpy()
    size, share = len(comparisons), cells[:, 0] / cells.sum(1)
    called, up, down = np.zeros((3, size), np.int64)
    leading: list[list[tuple[str, str]]] = [[] for _ in range(size)]
    squares = None
    for frame in _small_pieces(result):
        n_rows += len(frame)
        number, significant = comparison_numbers(frame, comparisons), frame["significant"].to_numpy()
        if {"log2fc_shrunk", "mean_expression"} <= set(frame):
            squares = np.zeros(size) if squares is None else squares
            np.add.at(squares, number, squared_differences(frame, share[number]))  # in order, however it is cut
        number, log2fc = number[significant], frame["log2fc"].to_numpy()[significant]
        for total, counted in ((called, number), (up, number[log2fc > 0]), (down, number[log2fc < 0])):
            total += np.bincount(counted, minlength=size)
        first = pd.Series(number, np.flatnonzero(significant)).groupby(number).head(TOP_GENES)
        top = frame.iloc[first.index]
        change = top["change"] if "change" in top else np.where(top["log2fc"] < 0, "down", "up").tolist()
        for row, name, kind in zip(first, gene_names(top), change, strict=True):
            leading[row] = [*leading[row], (name, kind)][:TOP_GENES]
    return comparisons[label_columns(comparisons)].assign(
        **{"genes": n_rows // size, "called": called, "up": up, "down": down},
        **{} if squares is None else {"distance": np.sqrt(squares)},
        top_genes=[[name for name, _ in own] for own in leading],
        top_changes=[[kind for _, kind in own] for own in leading],
    )
