"""What a method is given, and what it hands back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from dask.delayed import Delayed

from sigemd_dask.design import Design
from sigemd_dask.engine.passes import Engine
from sigemd_dask.io.dataset import Dataset, GeneBlock
from sigemd_dask.methods.common.sample_use import SampleUse
from sigemd_dask.methods.common.wording import Recorded, describe_test

# The table's columns for a block of genes, each an array of comparisons by genes.
Columns = dict[str, np.ndarray]


class Estimator(Protocol):
    """Gives the columns that all methods share: the fold change with its error, and the detecting cells."""

    @property
    def skipped(self) -> dict[int, str]:
        """The comparisons between samples that it cannot fit, by number, with the reason."""

    def columns(self, block: GeneBlock) -> Columns: ...


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    design: Design
    engine: Engine
    seed: int
    true_depth: np.ndarray | None  # the column that `depth` names
    make_estimator: Callable[["Job", Sequence[str]], Delayed]

    def estimator(self, covariates: Sequence[str] = ()) -> Delayed:
        """The task that gives the default's Estimator for this design and these obs columns."""
        return self.make_estimator(self, covariates)

    @cached_property
    def shared_design(self) -> Delayed:
        return self.engine.share("design", self.design)

    @cached_property
    def shared_survey(self) -> Delayed:
        return self.engine.share("survey", self.dataset.survey)


class Normalization(NamedTuple):
    """A cell's normalised expression is its linear value, as whole multiples of its unit, times its factor."""

    units: np.ndarray | None
    factors: np.ndarray | None


@dataclass(frozen=True)
class Findings:
    """What a method learnt while it ran, apart from its columns."""

    notes: tuple[str, ...] = ()
    skipped: Mapping[int, str] = field(default_factory=dict)  # a comparison's number, and why it was not tested
    details: Mapping[str, Any] = field(default_factory=dict)  # plain values, as JSON holds them
    by_comparison: Mapping[str, np.ndarray] = field(default_factory=dict)  # columns for Result.comparisons
    normalization: Normalization | None = None  # for plots; by default, counts are scaled to the median total
    samples: Mapping[int, SampleUse] = field(default_factory=dict)  # by a comparison's number, for Result.samples


@dataclass(frozen=True)
class Graph:
    """A method's lazy output."""

    # Columns for each of the engine's blocks, with at least those of an Estimator, and neg_log10_p.
    blocks: list[Delayed]
    findings: Delayed | Findings = field(default_factory=Findings)
    # Stages to be looked at alone. Each is built when it is asked for, and gives a dask collection.
    stages: Mapping[str, Callable[[], Any]] = field(default_factory=dict)


class Method(ABC):
    """A frozen dataclass whose fields are the method's options."""

    honours: ClassVar[frozenset[str]] = frozenset()  # of "sample", "batch" and "depth"; the others are refused
    signed: ClassVar[frozenset[str]] = frozenset()  # columns besides log2fc that change sign with the sides
    has_errors: ClassVar[bool] = True  # whether its log2fc has a standard error, which min_log2fc needs
    effect: ClassVar[str] = "log2fc"  # its size orders genes of equal significance
    labels: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # the texts of columns that hold small integer codes
    # For the report's paragraph: the test, with {options} filled in, and what counts were scaled to.
    description: ClassVar[str] = ""
    scaled_to: ClassVar[str] = ""

    @property
    def needs_counts(self) -> bool:
        """Whether normalised values are to be turned back into whole counts, where they show them."""
        return False

    @property
    def option_for_cells(self) -> str | None:
        """An option that was given and that only the test of cells has, as a message names it."""
        return None

    @classmethod
    def describe(cls, result: Recorded) -> Iterator[str]:
        """The sentences about its test, from what a result records."""
        return describe_test(result, cls.description.format(**result.options), cls.scaled_to)

    @abstractmethod
    def graph(self, job: Job) -> Graph:
        """Check that the job suits the method, and lay out its passes without computing them."""

    def mirror(self, columns: Columns) -> Columns:
        """The columns with group and reference exchanged."""
        signed = self.signed | {"log2fc", "log2fc_lower", "log2fc_upper", "log2fc_shrunk", "score"}
        others = {name: columns.get(_other_side(name), values) for name, values in columns.items()}
        return {name: 0.0 - values if name in signed else values for name, values in others.items()}


def option(default: Any, meaning: str) -> Any:
    """A field of a Method, with the words that the command's help shows."""
    return field(default=default, metadata={"help": meaning})


def join_columns(parts: Sequence[Columns], axis: int) -> Columns:
    """End to end: runs of comparisons along axis 0, or of genes along axis 1. A single part is not copied."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}


def with_pvalues(columns: Columns) -> Columns:
    """Add `pvalue` where a method gave only its logarithm, which may lie past the smallest float."""
    if "pvalue" in columns:
        return columns
    return columns | {"pvalue": np.clip(np.exp(columns["neg_log10_p"] * -np.log(10)), np.finfo(np.float64).tiny, 1)}


def _other_side(name: str) -> str:
    stem, _, ending = name.rpartition("_")
    for first, second in (("group", "reference"), ("up", "down")):
        if ending in (first, second):
            return f"{stem}_{second if ending == first else first}"
    return {"log2fc_lower": "log2fc_upper", "log2fc_upper": "log2fc_lower"}.get(name, name)
