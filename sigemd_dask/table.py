"""The last reduction: every block's columns become one corrected, ordered table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sigemd_dask.design import Row
from sigemd_dask.methods.base import Columns, Method, with_pvalues
from sigemd_dask.methods.correction import benjamini_hochberg

LAST_COLUMNS = ("pvalue", "neg_log10_p", "padj", "significant")


@dataclass(frozen=True)
class TableLayout:
    """All that the table needs besides the numbers."""

    method: Method
    genes: pd.DataFrame  # "gene" and perhaps "symbol", for the tested genes
    fdr: float
    correct: str

    def assemble(self, blocks: Sequence[Columns], rows: Sequence[Row]) -> pd.DataFrame:
        numbers, position = np.unique([row.comparison for row in rows], return_inverse=True)
        columns = {name: np.concatenate([block[name][numbers] for block in blocks], 1) for name in blocks[0]}
        self._correct(columns)
        columns = {name: columns[name] for name in [*(n for n in columns if n not in LAST_COLUMNS), *LAST_COLUMNS]}

        # Names break the last ties, so that the order of the input's genes leaves no trace.
        by_name = np.argsort(self.genes["gene"].to_numpy(object), kind="stable")
        effect, significance = columns[self.method.effect], columns["neg_log10_p"]
        order = np.empty((len(rows), len(by_name)), np.int32)
        for index, number in enumerate(position):
            order[index] = by_name[np.lexsort((-np.abs(effect[number, by_name]), -significance[number, by_name]))]
        del effect, significance

        mirrored = np.array([row.mirrored for row in rows])
        mirror = self.method.mirror({name: values[position[mirrored]] for name, values in columns.items()})
        table = self._labels(rows, order)
        for name in list(columns):
            values = columns.pop(name)[position]
            values[mirrored] = mirror[name]
            values = np.take_along_axis(values, order, 1).ravel()
            table[name] = _texts(self.method.labels[name], values) if name in self.method.labels else values
        return pd.DataFrame(table, copy=False)

    def _correct(self, columns: Columns) -> None:
        tested = (columns["pct_group"] > 0) | (columns["pct_reference"] > 0)
        columns["neg_log10_p"] = np.where(tested, columns["neg_log10_p"], 0).clip(0) + 0.0
        columns["pvalue"] = np.where(tested, with_pvalues(columns)["pvalue"], 1)
        families = (1, -1) if self.correct == "all" else tested.shape
        adjusted = benjamini_hochberg(columns["pvalue"].reshape(families), tested.reshape(families))
        columns["padj"] = adjusted.reshape(tested.shape)
        columns["significant"] = columns["padj"] <= self.fdr

    def _labels(self, rows: Sequence[Row], order: np.ndarray) -> dict[str, object]:
        table = {name: _texts(self.genes[name].tolist(), order.ravel()) for name in self.genes.columns}
        row_number = np.repeat(np.arange(len(rows), dtype=np.int32), order.shape[1])
        for name in ("group", "reference") if rows[0].within is None else ("group", "reference", "within"):
            table[name] = _texts([getattr(row, name) for row in rows], row_number)
        return table


def _texts(labels: Sequence[str], codes: np.ndarray) -> object:
    return pd.Series(labels).take(codes).reset_index(drop=True)
