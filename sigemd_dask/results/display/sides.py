"""Which of a result's cells lie on each side of a comparison, for the plots and the report."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sigemd_dask.design import REST
from sigemd_dask.design.terms import Kind
from sigemd_dask.results.record import Record, comparison_numbers

SIDES = ("group", "reference")


@dataclass(frozen=True)
class ShownComparison:
    """A row of `Result.comparisons`."""

    number: int
    group: str
    reference: str  # the other group's name, where that is all of the rest
    within: str | None
    against_rest: bool
    has_sides: bool

    def name(self, shown: Callable[[str], str] = str) -> str:
        against = f" against {shown(self.reference)}" if self.has_sides else ""
        return f"{shown(self.group)}{against}" + ("" if self.within is None else f" in {shown(self.within)}")

    def side_of(self, classes: pd.DataFrame) -> np.ndarray:
        """For rows that have a `group` and perhaps a `within`: "group", "reference" or "" for neither."""
        here = np.full(len(classes), True) if self.within is None else (classes["within"] == self.within).to_numpy()
        in_group = (classes["group"] == self.group).to_numpy() | (not self.has_sides)
        in_reference = (classes["group"] == self.reference).to_numpy() | self.against_rest
        return np.select([here & in_group, here & in_reference], SIDES, "")


def has_sides(result: Record) -> bool:
    """A formula's slope, interaction or joint test compares no group with a reference."""
    return (term := result.details.get("term")) is None or term["kind"] == Kind.LEVELS


def comparisons_of(result: Record) -> list[ShownComparison]:
    reference = result.options["reference"]
    rows = zip(result.comparisons.to_dict("records"), _reference_names(result.comparisons, reference), strict=True)
    return [
        ShownComparison(number, row["group"], name, row.get("within"), reference == REST, has_sides(result))
        for number, (row, name) in enumerate(rows)
    ]


def _reference_names(comparisons: pd.DataFrame, reference: object) -> list[str]:
    """Each comparison's reference, or the other group where two are each other's whole rest.

    `reference` is the run's option.
    """
    names, groups = comparisons["reference"].tolist(), comparisons["group"].tolist()
    sizes = comparisons[["cells_group", "cells_reference"]].to_numpy()
    levels = comparisons["within"].to_numpy() if "within" in comparisons else np.zeros(len(names))
    for rows in comparisons.groupby(levels).indices.values():
        if len(rows) == 2 and reference == REST and (sizes[rows[0]] == sizes[rows[1], ::-1]).all():
            names[rows[0]], names[rows[1]] = groups[rows[1]], groups[rows[0]]
    return names


def side_sizes(result: Record) -> list[pd.DataFrame]:
    """For the group and the reference, or for the whole of a term without sides: a row for each comparison.

    It has the `cells`, those that were `tested`, and perhaps the `samples` and the share that counts were `thinned_to`.
    """
    rows, sides = result.comparisons, []
    for side in SIDES:
        facts = {fact: rows.get(f"{fact}_{side}") for fact in ("cells", "samples", "thinned_to")}
        facts["tested"] = np.maximum(rows.get(f"matched_{side}", facts["cells"]), rows.get(f"averaged_{side}", 0))
        sides.append(pd.DataFrame({fact: values for fact, values in facts.items() if values is not None}))
    if has_sides(result):
        return sides
    # The two hold the upper and the lower part of the term.
    whole = (sides[0] + sides[1]).filter(["cells", "tested", "samples"])
    return [whole.assign(samples=whole["samples"] - rows["samples_paired"]) if "samples" in whole else whole]


def sample_use(result: Record) -> pd.DataFrame | None:
    """`Result.samples`, with the number of each row's `comparison` and without those that were skipped."""
    if (samples := result.samples) is not None:
        samples = samples.assign(comparison=comparison_numbers(samples, result.comparisons))
        return samples[samples["comparison"] >= 0]
    if result.distributions is None or "sample" not in (classes := result.distributions.cells.classes):
        return None
    # Release 0.1.0 saved no such table, and left out a sample's side for its size alone.
    sides = (classes.assign(comparison=each.number, side=each.side_of(classes)) for each in comparisons_of(result))
    compared = pd.concat(rows[rows["side"] != ""] for rows in sides)
    samples = compared.groupby(["comparison", "side", "sample"])["cells"].sum().reset_index()
    used = samples["cells"] >= result.min_cells
    return samples.assign(used=used, reason=np.where(used, "", f"under {result.min_cells} cells"))


def tested_rows(result: Record, comparison: ShownComparison, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of histograms or of means whose cells the comparison tested, each with its `side`."""
    rows = rows.assign(side=comparison.side_of(rows)).query("side != ''")
    if (samples := sample_use(result)) is None:
        return rows
    used = samples[(samples["comparison"] == comparison.number) & samples["used"]]
    # With a formula, a sample counts or not at each point of the term, and the points are the groups.
    keys = ["sample", "group" if "point" in used else "side"]
    used = used[["sample", "point" if "point" in used else "side"]].set_axis(keys, axis=1)
    return rows.merge(used.drop_duplicates(), on=keys)
