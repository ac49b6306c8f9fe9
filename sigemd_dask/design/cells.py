"""Which cells take part, and how the user is told of the others."""

import numpy as np
import pandas as pd

from sigemd_dask.errors import InputError, examples
from sigemd_dask.io.cells.labels import Factor, missing_texts, sum_by_code
from sigemd_dask.notes import Omission


class UsedCells:
    """Begins with the selected cells, and keeps the reason for each set that is then left out."""

    def __init__(self, selected: np.ndarray) -> None:
        self.mask = selected.copy()
        self._reasons: list[str] = []

    @property
    def notes(self) -> list[str]:
        return [Omission(f"Left out {'; '.join(self._reasons)}.")] if self._reasons else []

    def leave_out(self, cells: np.ndarray, reason: str) -> None:
        if count := np.count_nonzero(self.mask[cells]):
            self.mask[cells] = False
            self._reasons.append(f"{count:,} {'cell' if count == 1 else 'cells'} {reason}")

    def leave_out_unlabelled(self, column: pd.Series, factor: Factor) -> None:
        if not (unlabelled := factor.codes < 0).any():
            return
        texts = missing_texts(column[self.mask & unlabelled])
        taken = f" ({examples(texts)} counts as none; rename it if it is a real label)" if texts else ""
        self.leave_out(unlabelled, f"with no {column.name!r} label{taken}")

    def count(self, codes: np.ndarray, size: int) -> np.ndarray:
        """The used cells of each code."""
        return sum_by_code(codes if self.mask.all() else np.where(self.mask, codes, -1), size)


def refuse_pseudobulk(samples: Factor, population: np.ndarray, used: np.ndarray, column: object) -> None:
    """With one row for each sample and population, no sample could have `min_cells` cells."""
    if np.count_nonzero(used) > len(samples.labels) * (int(population.max()) + 1):
        return
    if not pd.DataFrame({"sample": samples.codes[used], "population": population[used]}).duplicated().any():
        raise InputError(
            f"Each {column!r} has only one row in a group, so the input seems to be pseudobulk already, and not cells. "
            'If so, test its rows with method="limma" and min_cells=1 (--min-cells 1), or give the cells that were '
            "summed. If the rows are cells, sample must name the column of their donors."
        )
