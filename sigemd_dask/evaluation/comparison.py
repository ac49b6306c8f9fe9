"""`evaluate`: check the arguments, load the cells, and choose the protocols."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from inspect import signature
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from sigemd_dask.cpus import honouring_threads
from sigemd_dask.design import AUTO, FEWEST_CELLS_IN_SAMPLE, FEWEST_SAMPLES, REST, Question
from sigemd_dask.enrichment.gene_lists import find_genes, read_gene_list, read_gene_sets
from sigemd_dask.errors import (
    InputError,
    as_list,
    examples,
    require_choice,
    require_flag,
    require_integer,
    require_number,
)
from sigemd_dask.evaluation.loading import at_most, describe, load_sides, one_population, two_sides
from sigemd_dask.evaluation.protocols import PROTOCOLS
from sigemd_dask.evaluation.report import Evaluation, check_folder
from sigemd_dask.evaluation.running import carry_out
from sigemd_dask.evaluation.study import Study
from sigemd_dask.evaluation.variants import columns_needed, parse_variants, share_options, with_samples
from sigemd_dask.ingestion.opening import open_dataset
from sigemd_dask.io.formats.readers import is_address
from sigemd_dask.io.inputs import Inputs
from sigemd_dask.methods.common.covariates import covariate_names
from sigemd_dask.simulation.profile import Profile
from sigemd_dask.simulation.simulator import CELLS, simulate


@honouring_threads
def evaluate(
    source: Any = None,
    groupby: str | None = None,
    *,
    methods: Iterable[str] | Mapping[str, Mapping[str, Any]] = ("sigemd", "wilcoxon", "mast"),
    protocols: Iterable[str] | None = None,
    group: object = None,
    reference: object = None,
    groups: Iterable[object] | None = None,
    exclude: Iterable[object] = (),
    within: str | None = None,
    sample: str | None = AUTO,
    min_cells: int = FEWEST_CELLS_IN_SAMPLE,
    batch: str | None = None,
    covariates: Sequence[str] = (),
    depth: str | None = None,
    truth: str | None = None,
    gold: Any = None,
    universe: Any = None,
    gene_sets: Any = None,
    gene_symbols: str | None = None,
    simulation: Mapping[str, Any] | None = None,
    sizes: Iterable[int] = (10, 30, 50, 70, 150),
    repeats: int = 10,
    keep: float = 0.5,
    top: int | None = None,
    max_cells: int = 1000,
    fdr: float = 0.05,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    **input_options: Any,
) -> Evaluation:
    """Try several methods on your cells, or on simulated ones, where the right answer is known.

    Args:
        source: anything that `run` reads. Without it, the methods are tried on the built-in simulation.
        groupby: the obs column of the groups. Without it, the cells are one population.
        methods: names, each perhaps with options, as in "sigemd:zeros=keep,batch=lane"; or a dict from a label of
            your choice to arguments of `run`.
        protocols: of "truth", "simulation", "gold", "subsample", "mock", "overlap", "enrichment" and "time".
            By default all that the arguments allow, and "simulation" only without data or with `simulation`.
        group: the label to compare, if there are several.
        reference: the label to compare it with, or a list of them. By default all other cells.
        groups: `group`, as `run` takes it: in a list.
        exclude: labels to leave out.
        within: an obs column. Its level with the most compared cells is evaluated; `cells` can select another.
        sample: the obs column of the replicates. Mock comparisons then split these too, and a method that is named
            without options is also run by sample. "auto" takes the column that `run` would take, and None takes none.
        min_cells: the fewest cells that make a sample count on a side.
        batch: an obs column, for every method that takes it. A note names the others, which run without it.
        covariates: obs columns to adjust for, likewise.
        depth: the obs column of each cell's true total, likewise.
        truth: the var column that marks the genes that truly differ. A simulation's `category` is recognised.
            Without one, changes are planted in random halves of one group.
        gold: genes known to differ, as names or a file of them.
        universe: the only genes on which "gold", "overlap" and "enrichment" are scored, likewise.
        gene_sets: a GMT file, or a dict of lists.
        gene_symbols: the var column whose names these lists, and networks, use.
        simulation: arguments of `simulate`; `cells` may list several sizes. It imitates the data, if there is any.
        sizes: the cells a side under subsampling. Those that the groups are too small for are left out.
        repeats: of each random split, subsample and simulation.
        keep: the fraction of its counts that one side keeps in the thinned mock comparison; 1 leaves that out.
        top: how many top genes to take; by default a tenth for "overlap" and 1,000 for "enrichment".
        max_cells: the most cells a side to take into memory.
        fdr: the false discovery rate at which genes are called.
        seed: fixes every random draw.
        out: a folder to write the tables and plots to.
        overwrite: replace an earlier evaluation there.
        threads: how many this process computes on. By default, the CPUs that it is allotted.
        **input_options: what to read, as for `run`: `layer`, `scale`, `obs`, `cells`, `genes` and so on.
    """
    variants, sizes = parse_variants(methods), sorted(set(as_list(sizes)))
    named = None if protocols is None else list(dict.fromkeys(as_list(protocols)))
    for name in named or ():
        require_choice("A protocol", name, PROTOCOLS)
    for size in sizes:
        require_integer("A size", size, 2)
    require_integer("repeats", repeats, 1)
    require_integer("max_cells", max_cells, 2)
    require_integer("seed", seed, 0)
    require_number("keep", keep, 0, 1)
    require_number("fdr", fdr, 0, 1)
    if top is not None:
        require_integer("top", top, 1)
    require_flag("overwrite", overwrite)
    if unfit := [name for name in ("pairwise", "design") if input_options.pop(name, None)]:
        raise InputError(
            f"Methods are evaluated on one comparison of two groups, so leave out {' and '.join(unfit)}. Choose the "
            "two with group and reference, and name any columns to adjust for in covariates."
        )
    if group is not None:
        groups = [group, *([] if groups is None else as_list(groups))]
    question = Question(
        groupby=groupby or "",
        reference=reference,
        groups=groups,
        exclude=exclude,
        within=within,
        batch=batch,
        sample=sample,
        min_cells=min_cells,
    )
    shared = {"batch": batch, "covariates": covariate_names(covariates), "depth": depth}
    shared = {name: value for name, value in shared.items() if value}
    networks = [options.get("network") for options in variants.values()]
    files = [given for given in (gold, universe, gene_sets) if is_address(given)]
    inputs = Inputs(
        source, input_options.get("obs"), files, simulation, [getattr(one, "path", one) for one in networks]
    )
    if out is not None:
        check_folder(out, overwrite, inputs)
    encoding = input_options.get("encoding")
    lists = {"gold": gold, "universe": universe}
    lists = {name: read_gene_list(genes, encoding) for name, genes in lists.items() if genes is not None}
    sets = None if gene_sets is None else read_gene_sets(gene_sets, encoding)

    cells, population, description = None, np.arange(0), "the built-in simulation"
    notes: list[str] = []
    masks: dict[str, Any] = {}
    if source is None:
        about_data = {"groupby": groupby, **_labels_named(question), **shared}
        about_data |= {"truth": truth, "gene_sets": sets, "gene_symbols": gene_symbols, **lists, **input_options}
        sample = question.sample_column()  # A simulation can have donors.
        if given := [name for name, value in about_data.items() if value is not None]:
            raise InputError(f"{examples(given)} can be used only with data. Give a source, or leave that out.")
        variants = with_samples(variants, sample)
    else:
        if truth is not None and groupby is None:
            raise InputError("truth says which genes differ between two groups. Name their column with groupby.")
        if groupby is None and (given := list(_labels_named(question))):
            raise InputError(f"{examples(given)} can be used only with groups. Name their column with groupby.")
        with inputs.watching(), closing(open_dataset(source, **input_options)) as dataset:
            sides = one_population(dataset, question) if groupby is None else two_sides(dataset, question)
            sides, sample = at_most(sides, max_cells, seed), sides.sample
            variants = with_samples(variants, sample)
            columns = columns_needed([{"sample": sample}, shared, *variants.values()])
            cells = load_sides(dataset, sides, columns, gene_symbols, truth)
        if truth is None and groupby != "condition":  # A simulation's categories are the truth about nothing else.
            cells.var = cells.var.drop(columns=["changed", "category"], errors="ignore")
        notes, description = [*dataset.notes, *sides.notes], describe(sides)
        population = np.split(np.arange(cells.n_obs), [len(sides.group)])[sides.split_reference]
        masks = _gene_masks(cells, lists, sets, notes)

    simulates = "simulation" in named if named else source is None or simulation is not None
    study = Study(
        cells=cells,
        compared=groupby is not None,
        population=population,
        sample=_splittable(cells, population, sample, notes),
        shared_options=share_options(variants, shared | {"min_cells": min_cells}, notes),
        depth_columns=columns_needed([shared, *variants.values()], ["depth"]),
        gold=masks.get("gold"),
        universe=masks.get("universe"),
        gene_sets=sets,
        simulations=_simulations(simulation or {}, cells, population) if simulates else [],
        sizes=sizes,
        repeats=repeats,
        keep=keep,
        top=top,
        fdr=fdr,
        seed=seed,
    )
    chosen = _choose_protocols(study, named, notes)
    for option, value, protocol in (
        ("gold", gold, "gold"),
        ("gene_sets", sets, "enrichment"),
        ("truth", truth, "truth"),
    ):
        if value is not None and protocol not in chosen:
            lacks = PROTOCOLS[protocol].obstacle(study) or "to be named in protocols"
            raise InputError(f"{option} serves the protocol {protocol!r}, which needs {lacks}.")
    evaluation = replace(carry_out(study, chosen, variants, description, notes), inputs=inputs)
    if out is not None:
        evaluation.save(out, overwrite=overwrite)
    return evaluation


def _labels_named(question: Question) -> dict[str, Any]:
    """The options that were given and that need a `groupby`."""
    reference = None if as_list(question.reference) in ([None], [REST]) else question.reference
    given = {"group": question.groups, "reference": reference, "within": question.within}
    given["exclude"] = question.exclude if as_list(question.exclude) else None
    return {name: value for name, value in given.items() if value is not None}


def _gene_masks(cells: Any, lists: Mapping[str, list[str]], sets: Any, notes: list[str]) -> dict[str, np.ndarray]:
    selected = cells.var["selected"].to_numpy()
    symbols = pd.Index(cells.var["symbol"][selected])
    masks = {"universe": np.ones(len(symbols), bool)}
    for option, names in lists.items():
        masks[option] = find_genes(names, symbols, option)
        if missing := sorted(set(names).difference(symbols)):
            notes.append(f"{len(missing):,} of the names in {option} are not in the data: {examples(missing, 3)}.")
    if sets is not None:
        find_genes(chain.from_iterable(sets.values()), symbols, "gene_sets")
    scored = masks["universe"] & (cells.X.getnnz(axis=0) > 0)[selected]
    if "gold" in masks and len(np.unique(masks["gold"][scored])) < 2:
        raise InputError("gold must hold some of the detected genes of the universe, but not all. Check both lists.")
    return masks


def _splittable(cells: Any, population: np.ndarray, sample: str | None, notes: list[str]) -> str | None:
    if cells is None or sample is None or cells.obs[sample].iloc[population].nunique() >= FEWEST_SAMPLES:
        return sample
    notes.append(f"The cells to split are all of one {sample!r}, so there is no mock comparison of samples.")
    return None


def _simulations(options: Mapping[str, Any], cells: Any, population: np.ndarray) -> list[dict[str, Any]]:
    known = set(signature(simulate).parameters) - {"out", "seed", "overwrite", "threads"}
    if unknown := sorted(options.keys() - known):
        raise InputError(f"simulation has no option {examples(unknown)}. It has {examples(sorted(known), 20)}.")
    like = options.get("like")
    if like is None and cells is not None:
        like = Profile.fit(cells[population].copy(), scale=cells.uns["scale"])
    elif like is not None and not isinstance(like, Profile):
        like = Profile.fit(like, **options.get("like_options") or {})
    sizes = dict.fromkeys(as_list(options.get("cells", CELLS)))
    return [{**options, "like": like, "cells": size} for size in sizes]


def _choose_protocols(study: Study, named: Sequence[str] | None, notes: list[str]) -> list[str]:
    obstacles = {name: PROTOCOLS[name].obstacle(study) for name in named or PROTOCOLS}
    for name in named or ():
        if obstacles[name]:
            raise InputError(f"The protocol {name!r} needs {obstacles[name]}.")
    chosen = [name for name, lacks in obstacles.items() if not lacks and (name != "simulation" or study.simulations)]
    if not chosen:
        raise InputError(f"No protocol can be run: the simplest needs {obstacles['mock']}.")
    if "mock" in chosen and not study.has_counts:
        notes.append("The values are not counts, so nothing could be thinned or planted. Name the layer of the counts.")
    return chosen
