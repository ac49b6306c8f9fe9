"""What a run found."""

from collections.abc import Callable
from typing import Any

import pandas as pd

TOP_GENES = 5
SHOWN_COMPARISONS = 20


class Result:
    """The table of a run, with what was compared and how.

    Attributes:
        comparisons: a row for each comparison, with the cells that it used.
        skipped: the comparisons that could not be tested, each with its reason.
        notes: what was left out or decided, in words.
        options: the run's options, defaults included.
        details: what the method decided from the data.
        scale: the scale on which the values were read.
    """

    def __init__(
        self,
        table: pd.DataFrame | Callable[[], pd.DataFrame],
        *,
        comparisons: pd.DataFrame,
        skipped: pd.DataFrame,
        notes: tuple[str, ...],
        options: dict[str, Any],
        details: dict[str, Any],
        scale: str,
    ) -> None:
        self._table = table
        self.comparisons = comparisons
        self.skipped = skipped
        self.notes = notes
        self.options = options
        self.details = details
        self.scale = scale

    @property
    def table(self) -> pd.DataFrame:
        """A row for each comparison and gene, in order of group and then of significance."""
        if not isinstance(self._table, pd.DataFrame):
            self._table = self._table()
        return self._table

    def __repr__(self) -> str:
        genes = len(self.table) // len(self.comparisons)
        lines = [
            f"{self.options['method']} by {self.options['groupby']!r}: {genes:,} genes, read as {self.scale}, "
            f"called at FDR {self.options['fdr']:g}"
        ]
        for number, comparison in enumerate(self.comparisons.head(SHOWN_COMPARISONS).to_dict("records")):
            rows = self.table.iloc[number * genes : (number + 1) * genes]
            called = rows.loc[rows["significant"], "gene"]
            level = f" in {comparison['within']}" if "within" in comparison else ""
            lines.append(
                f"  {comparison['group']} ({comparison['cells_group']:,} cells) against {comparison['reference']} "
                f"({comparison['cells_reference']:,}){level}: {len(called):,} called"
                + (f", led by {', '.join(called.head(TOP_GENES))}" if len(called) else "")
            )
        if len(self.comparisons) > SHOWN_COMPARISONS:
            lines.append(f"  and {len(self.comparisons) - SHOWN_COMPARISONS:,} more comparisons")
        return "\n".join([*lines, *self.notes])
