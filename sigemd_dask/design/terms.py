"""The tested term of a formula, in numbers. This is all that a method knows of the formula.

A point is one combination of the values of the term's columns. The points are the groups of the Design.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

# Stands in the table's `reference` where no level is compared with another.
NO_EFFECT = "no effect"


class Kind(StrEnum):
    LEVELS = "levels"  # a row compares a label with the reference label
    COEFFICIENT = "coefficient"  # a row tests a slope, or one coefficient of an interaction
    JOINT = "joint"  # a row tests all of the term's coefficients together


class Points(NamedTuple):
    """Each array has a value for each point."""

    names: tuple[str, ...]
    values: list[list[str | float]]  # of the term's columns
    series: np.ndarray  # the same for points that differ only in numbers
    series_names: tuple[str, ...]
    sides: np.ndarray  # the same for points that are so close that they have about one mean
    margins: list[np.ndarray]  # for each of the formula's terms that lies inside the tested one: its sides


@dataclass(frozen=True)
class TestedTerm:
    kind: Kind
    variables: tuple[str, ...]  # its columns of obs
    points: Points
    matrix: np.ndarray  # the design matrix without its intercept, with each distinct row once
    row_of_cell: np.ndarray  # for the used cells
    column_terms: tuple[str, ...]  # the term that each column of the matrix comes from
    batch_names: tuple[str, ...]  # the columns of obs that were crossed into the Design's batch
    parts: int | None  # the most observations that one sample's series of points gives
    tested: tuple[np.ndarray, ...]  # for each comparison, its columns of the matrix
    signs: np.ndarray  # comparisons by points: 1 for the group, -1 for the reference, and 0 for neither
    cell_sets: np.ndarray | None  # without samples: each cell's set, which stands in for its sample

    @property
    def details(self) -> dict[str, Any]:
        """For a result to record."""
        points = [{"group": name, "values": own} for name, own in zip(*self.points[:2], strict=True)]
        return {"term": {"kind": str(self.kind), "variables": list(self.variables), "points": points}}
