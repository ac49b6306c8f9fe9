"""`plan` and `run`: check the arguments, then delegate."""

import inspect
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from sigemd_dask.cpus import honouring_threads
from sigemd_dask.design import AUTO, FEWEST_CELLS_IN_SAMPLE, NothingToCompare, Question
from sigemd_dask.design.question import require_columns
from sigemd_dask.design.replicates import Choice, choose_replicates
from sigemd_dask.engine.passes import Engine
from sigemd_dask.errors import (
    InputError,
    examples,
    require_choice,
    require_flag,
    require_integer,
    require_number,
)
from sigemd_dask.ingestion.opening import READER_OPTIONS, open_dataset
from sigemd_dask.ingestion.whole_counts import with_whole_counts
from sigemd_dask.io.cells.labels import measurements
from sigemd_dask.io.dataset import Dataset
from sigemd_dask.io.inputs import Inputs
from sigemd_dask.io.values.scale_choice import UnusableValuesError
from sigemd_dask.methods import make_method
from sigemd_dask.methods.common.base import Job, Method
from sigemd_dask.methods.sigemd.estimator import make_estimator
from sigemd_dask.network.reading import read_network
from sigemd_dask.network.vote import GeneNetwork
from sigemd_dask.planning import Plan
from sigemd_dask.result import Result
from sigemd_dask.results.origin import Origin
from sigemd_dask.results.output import checked_outputs
from sigemd_dask.results.table import TableLayout


@honouring_threads
def plan(
    source: Any,
    groupby: str,
    *,
    design: str | None = None,
    reference: object = None,
    groups: Iterable[object] | None = None,
    exclude: Iterable[object] = (),
    pairwise: bool = False,
    within: str | None = None,
    sample: str | None = AUTO,
    min_cells: int = FEWEST_CELLS_IN_SAMPLE,
    batch: str | None = None,
    layer: str | None = None,
    scale: str | None = None,
    obs: Any = None,
    cells: Any = None,
    genes: Any = None,
    gene_symbols: str | None = None,
    depth: str | None = None,
    method: str = "sigemd",
    network: Any = None,
    min_log2fc: float = 0,
    fdr: float = 0.05,
    correct: str = "comparison",
    weighted: bool = True,
    seed: int = 0,
    out: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    overwrite: bool = False,
    checkpoint: str | PathLike[str] | None = None,
    scratch: str | PathLike[str] | None = None,
    threads: int | None = None,
    block_entries: int | None = None,
    **options: Any,
) -> Plan:
    """Lay out what `run` would do, as lazy dask collections. It takes the arguments of `run`, and tests nothing yet.

    Returns:
        A `Plan`. Its `dry_run` says what the run would take, and its `compute` gives the `Result`.
    """
    # Check the options, before anything is read.
    reader_options = _take_reader_options(options)
    test = make_method(method, options)
    question = Question(
        groupby=groupby,
        formula=design,
        reference=reference,
        groups=groups,
        exclude=exclude,
        pairwise=pairwise,
        within=within,
        batch=batch,
        sample=sample,
        min_cells=min_cells,
    )
    require_honoured(
        method, test, {"design": design, "sample": question.sample_column(), "batch": batch, "depth": depth}
    )
    _check_threshold(min_log2fc, method, test)
    _check_settings(fdr, correct, weighted, seed, block_entries)
    inputs = Inputs(source, obs, getattr(network, "path", network))
    outputs = checked_outputs(out, overwrite, inputs)

    # Open the data.
    reading = {"layer": layer, "scale": scale, "obs": obs, "scratch": scratch, **reader_options}
    check = partial(require_columns, [*question.columns, within, batch, question.sample_column(), depth])
    with inputs.watching():
        edges = None if network is None else read_network(network)
        dataset = open_dataset(source, cells=cells, genes=genes, check=check, **reading)

    with _closing_on_error(dataset):
        # Say what the table will hold, and what the result records.
        labels = gene_labels(dataset, gene_symbols)
        voters = None if edges is None else GeneNetwork.matched(edges, labels)
        layout = TableLayout(test, labels, fdr, correct, None if voters is None else voters.vote, weighted, min_log2fc)
        recorded = {
            "cells": cells if cells is None or isinstance(cells, str) else int(dataset.selected_cells.sum()),
            "genes": genes if genes is None or isinstance(genes, str) else len(dataset.selected_genes),
            **{"layer": dataset.layer, "gene_symbols": gene_symbols, "depth": depth, "method": method},
            **{"network": None, "fdr": fdr, "correct": correct, "weighted": weighted, "seed": seed},
            "min_log2fc": min_log2fc,
            **asdict(test),  # type: ignore[call-overload]
        }

        # Decide who is compared with whom, and whether samples or cells are the replicates.
        needs_cells = test.option_for_cells if "sample" in test.honours else f"method={method!r}"
        choice = choose_replicates(question, dataset, needs_cells)
        require_honoured(method, test, {"sample": choice.question.sample})
        for output in outputs:
            inputs.protect(output.path)  # The readers may have found more of them.
            output.require_room(len(choice.design.rows) * len(labels))

        def lay_out(choice: Choice) -> Plan:
            """The method's tasks, for these replicates."""
            design, as_counts = choice.design, test.needs_counts or dataset.scale == "counts"
            values = with_whole_counts(dataset, design.used) if as_counts else dataset
            true_depth = None if depth is None else _true_depth(values, depth, design.used)
            make_engine = partial(Engine, values, len(design.comparisons), block_entries, checkpoint, scratch)
            job = Job(values, design, make_engine(), seed, true_depth, make_estimator)
            return Plan(
                job=job,
                graph=test.graph(job),
                layout=layout,
                options=choice.question.as_options(design) | recorded,
                notes=(*values.notes, *design.notes, *choice.notes),
                outputs=outputs,
                inputs=inputs,
                origin=Origin(source, values.location, values.identity, reading),
                network=voters,
                make_engine=make_engine,
                threads=threads,
                fallback=None if choice.fallback is None else partial(lay_out, choice.fallback),
            )

        try:
            return lay_out(choice)
        except NothingToCompare:
            if choice.fallback is None:
                raise
        return lay_out(choice.fallback)


def run(source: Any, groupby: str, **options: Any) -> Result:
    """Find the genes whose distribution differs between groups of cells.

    `run(adata, "cell_type")` compares each type with all other cells. `run(adata, "condition", reference="control",
    within="cell_type")` compares each condition with the control, in each type, and by donor if obs names donors.

    Args:
        source: an AnnData, a file or URL that `ingest` reads, or a store that it wrote. It holds counts, or values that
            are normalised or logged, and is never changed.
        groupby: the obs column whose labels are compared or, with `design`, the term to test.
        design: a formula over obs, such as "~ sex + genotype * treatment", for an interaction, a trend, or any
            difference among several groups. `reference` then names the baseline, and tests each label against it.
        reference: the label to compare each group with, or a list of labels whose cells are one reference. By default
            all other cells, which "rest" also means unless it is a label.
        groups: test only these labels. They are still compared with all other cells, or with every other group.
        exclude: labels to leave out of every comparison.
        pairwise: compare each group with each other group, in both directions. `Result.markers` ranks the genes.
        within: an obs column, such as the cell type. The comparisons are repeated inside each of its labels.
        sample: the obs column of the replicates, such as donors, or None to test cells. "auto" takes the donors or
            samples that obs names, except for markers and screens; the summary's first line states the choice.
        min_cells: the fewest cells that make a sample count on a side.
        batch: an obs column, such as the run or lane. Only cells of the same batch are compared.
        layer: a layer's name, or "raw" for `.raw`. By default X.
        scale: "counts", "normalized" (linear), "log1p" or "log2". It is needed only if the values do not show it.
        obs: a table of cells, or its file, joined by name.
        cells: use only these cells: a query on obs such as "tissue == 'lung'", a mask, or names.
        genes: test only these genes: a mask, or names. A cell's depth, or total count, still comes from all genes.
        gene_symbols: the var column that fills `symbol`.
        depth: the obs column of each cell's true total, for a matrix that holds only some genes.
        method: the test: "sigemd", the published "sigemd-2018", or "wilcoxon", "d3e", "mast", "limma", "deseq", "rots"
            or "scde".
        network: a file, a DataFrame of edges or a `Network`. Each gene's neighbours vote on `significant_network`.
        min_log2fc: test whether a gene's mean changes by more than this, up or down: 1 is twofold. The p-values and
            calls then answer that question, so a change of shape alone is not called.
        fdr: the false discovery rate at which genes are called `significant`.
        correct: "comparison" corrects each comparison alone, and "all" corrects them together.
        weighted: let the default method weigh genes in the correction by their power. False, and every other method,
            gives plain Benjamini-Hochberg.
        seed: fixes every random draw.
        out: a file, or a list of them: .sigemd for the whole result, and for the table .csv, .tsv (either may end in
            .gz), .xlsx or .parquet.
        overwrite: replace `out` if it exists.
        checkpoint: a folder that keeps finished blocks, so that a rerun does only the rest.
        scratch: the folder for temporary files. On a cluster, every worker must reach it.
        threads: how many this process computes on. By default, the CPUs that it is allotted.
        block_entries: the most nonzero entries in one task. The table does not depend on it.
        **options: the method's own settings, and those that `ingest` lists for a file's reader. The default's follow.

    Keyword Args:
        covariates: obs columns to adjust for, such as ["sex", "age"].
        match_depth: compare only cells of like depth. If False, normalised values are tested as they are.
        zeros: "auto" tests detection, all cells and the nonzero cells together. "keep" tests all cells alone, and
            "drop" the nonzero cells alone.
        impute: replace zeros by fits from other cells: True, or an `Imputation`. It adds false calls.
        bin_size: the histograms' step, in log2 units.
        permutations: draw this many permutations. By default their outcome is computed.

    Returns:
        A `Result`. Print it for a summary. Its `table` has a row for each comparison and gene, and its `legend` says
        what the columns mean. Its `notes` are also given as one warning.

    Raises:
        InputError: the data or an option cannot be used.
    """
    try:
        planned = plan(source, groupby, **options)
    except UnusableValuesError as error:
        if error.remedy is None:
            raise
        kept = {name: value for name, value in options.items() if name not in ("use_raw", "scale")}
        raise InputError(f"{error} The call is: {_call_text(source, groupby, kept | error.remedy)}") from None
    with planned:
        result = planned.compute()
    if result.notes:
        warnings.warn(" ".join(result.notes), stacklevel=2)
    return result


# Shows plan's arguments in help(run) and in a notebook's tooltip.
run.__signature__ = inspect.signature(plan).replace(return_annotation=Result)  # type: ignore[attr-defined]


def _call_text(source: Any, groupby: str, options: dict[str, Any]) -> str:
    """A call of `run` as it would be typed. An address may hold a secret, so it stands as a name, like an object."""

    def text(name: str, value: Any) -> str:
        parts = value if isinstance(value, list | tuple) and len(value) <= 20 else [value]
        if not all(isinstance(part, str | int | float | None) and "://" not in str(part) for part in parts):
            return name
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)

    first = "adata" if hasattr(source, "obs") else text("source", source)
    named = (f"{name}={text(name, value)}" for name, value in options.items())
    return f"sd.run({', '.join([first, text('groupby', groupby), *named])})"


def _take_reader_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove them from `options`, which leaves the method's own."""
    if "use_raw" in options:
        remedy = {"layer": "raw"} if options["use_raw"] else {}
        advice = 'use layer="raw"' if remedy else "leave it out, since X is the default"
        raise UnusableValuesError.remedied(f"There is no option use_raw: {advice}.", remedy)
    return {name: options.pop(name) for name in READER_OPTIONS & options.keys()}


def require_honoured(name: str, method: Method, columns: Mapping[str, str | None]) -> None:
    for option, column in columns.items():
        if column is not None and option not in method.honours:
            raise InputError(f"The method {name!r} cannot honour {option}. Leave it out, or choose another method.")


def _check_threshold(min_log2fc: float, name: str, method: Method) -> None:
    if isinstance(min_log2fc, bool) or not isinstance(min_log2fc, Real) or not 0 <= min_log2fc <= 100:
        raise InputError(
            f"min_log2fc must be a number from 0 to 100, such as 1 for a twofold change, not {min_log2fc!r}."
        )
    if min_log2fc and not method.has_errors:
        raise InputError(
            f"The method {name!r} gives no standard error for min_log2fc. Leave it out, or choose another."
        )


def _check_settings(fdr: float, correct: str, weighted: bool, seed: int, block_entries: int | None) -> None:
    require_number("fdr", fdr, 0, 1)
    require_choice("correct", correct, ("comparison", "all"))
    require_flag("weighted", weighted)
    require_integer("seed", seed, 0)
    require_number("seed", seed, -1, 2**62)
    if block_entries is not None:
        require_integer("block_entries", block_entries, 1)


@contextmanager
def _closing_on_error(dataset: Dataset) -> Iterator[None]:
    try:
        yield
    except BaseException:
        dataset.close()
        raise


def _true_depth(dataset: Dataset, column: str, used: np.ndarray) -> np.ndarray:
    depth = measurements(dataset.obs[column])
    unusable = used & ~(np.isfinite(depth) & (depth > 0))
    if unusable.any():
        raise InputError(
            f"depth must name a column of positive totals, but {column!r} has none for {unusable.sum():,} cell(s), "
            f"such as {examples(dataset.obs.names[unusable][:3])}. Fill them in, or leave them out with cells."
        )
    return depth


def gene_labels(dataset: Dataset, gene_symbols: str | None) -> pd.DataFrame:
    var = dataset.var.iloc[dataset.selected_genes]
    labels = {"gene": [str(name) for name in var.index.tolist()]}
    if gene_symbols is not None:
        if list(var.columns).count(gene_symbols) != 1:
            known = examples(var.columns, 20) or "none"
            raise InputError(f"gene_symbols names {gene_symbols!r}, which var lacks or repeats. It has: {known}.")
        labels["symbol"] = [
            gene if pd.isna(symbol) else str(symbol)
            for gene, symbol in zip(labels["gene"], var[gene_symbols], strict=True)
        ]
    return pd.DataFrame(labels)
