"""Test every gene between groups of cells.

examples:
  sigemd run cells.h5ad --groupby cell_type --out markers.csv
  sigemd run atlas.zarr --groupby condition --reference control --out result.parquet
"""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from sigemd_dask.cli import optional_stages
from sigemd_dask.cli.cluster import add_cluster_arguments, chosen_cluster
from sigemd_dask.cli.inputs import add_input_arguments, input_options
from sigemd_dask.cli.options import add_sections, flags_of, given_options
from sigemd_dask.methods import METHODS, method_class

# The options of `sd.run` by section of the help. One that is not given is not passed on, so defaults stand once.
OPTIONS: dict[str, dict[str, dict[str, Any]]] = {
    "what to compare": {
        "design": {"metavar": "FORMULA", "help": "such as '~ sex + age'; --groupby then names the term to test"},
        "reference": {
            "nargs": "+",
            "action": "extend",
            "metavar": "LABEL",
            "help": "the label to compare each group with, or several as one (default: the rest)",
        },
        "groups": {"nargs": "+", "metavar": "LABEL", "help": "test only these labels"},
        "exclude": {"nargs": "+", "metavar": "LABEL", "help": "leave these labels out of every comparison"},
        "pairwise": {"action": "store_true", "help": "compare each group with each other group"},
        "within": {"metavar": "COLUMN", "help": "repeat the comparisons inside each level of this column"},
        "sample": {"metavar": "COLUMN", "help": "the replicates, such as donors, or none for cells (default: auto)"},
        "min_cells": {"type": int, "metavar": "N", "help": "the fewest cells of a sample on a side (default: 10)"},
        "batch": {"metavar": "COLUMN", "help": "compare only cells of the same batch"},
        "cells": {"metavar": "QUERY", "help": "use only the cells that meet a query on obs, such as 'age > 40'"},
        "genes": {"nargs": "+", "metavar": "GENE", "help": "test only these genes"},
        "gene_symbols": {"metavar": "COLUMN", "help": "the var column of gene symbols"},
        "depth": {"metavar": "COLUMN", "help": "each cell's true total, for a matrix of only some genes"},
    },
    "how to test": {
        "method": {"choices": METHODS, "help": "(default: sigemd)"},
        "min_log2fc": {"type": float, "metavar": "X", "help": "test whether |log2fc| exceeds X (default: 0)"},
        "fdr": {"type": float, "help": "the false discovery rate of `significant` (default: 0.05)"},
        "correct": {"choices": ("comparison", "all"), "help": "correct each comparison alone (default), or all as one"},
        "weighted": {"action": argparse.BooleanOptionalAction, "help": "weigh genes by their power in it (default)"},
        "seed": {"type": int, "help": "fixes every random draw (default: 0)"},
    },
    "the default method's options (--method NAME --help adds another's)": {
        "match_depth": {"action": argparse.BooleanOptionalAction, "help": "compare cells of like depth (default)"},
        "zeros": {"choices": ("auto", "keep", "drop"), "help": "(default: auto, which combines both)"},
        "covariates": {"nargs": "+", "metavar": "COLUMN", "help": "obs columns to adjust for, as labels or numbers"},
        "bin_size": {"type": float, "help": "the histograms' step in log2 units (default: 0.2)"},
        "permutations": {"type": int, "metavar": "K", "help": "draw K permutations instead of computing the tail"},
    },
    "where": {
        "out": {
            "action": "append",
            "metavar": "FILE",
            "help": "a .sigemd result, or a .csv, .tsv, .tsv.gz, .xlsx or .parquet table; give it once for each file",
        },
        "overwrite": {"action": "store_true", "help": "replace those files if they exist"},
        "checkpoint": {"metavar": "FOLDER", "help": "keep finished blocks there, so that a rerun does only the rest"},
        "block_entries": {"type": int, "metavar": "N", "help": "the most nonzero entries in one task"},
    },
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a store, or any file that `sigemd ingest` reads")
    parser.add_argument("--groupby", required=True, metavar="COLUMN", help="the obs column whose labels are compared")
    add_sections(parser, OPTIONS)
    add_sections(parser, optional_stages.SECTIONS)
    add_input_arguments(parser)
    add_cluster_arguments(parser)
    parser.add_argument("--dry-run", action="store_true", help="print the blocks, bytes and memory, and test nothing")


def add_method_arguments(parser: argparse.ArgumentParser, typed: Sequence[str]) -> None:
    """Flags for the further options of the method that was named, which alone is imported."""
    scout = argparse.ArgumentParser(add_help=False)
    scout.add_argument("--method", nargs="?")
    if (name := scout.parse_known_args(typed)[0].method) in METHODS:
        listed = {"impute", *(option for section in OPTIONS.values() for option in section)}
        further = {option: flag for option, flag in flags_of(method_class(name)).items() if option not in listed}
        add_sections(parser, {f"the options of {name}": further})
        parser.set_defaults(further_options=further)


def _is_default_by_sample(given: dict[str, Any]) -> bool:
    """As far as the options tell before the input is opened."""
    return given.get("method", "sigemd") == "sigemd" and given.get("sample", "auto").lower() not in ("auto", "none")


def execute(arguments: argparse.Namespace) -> None:
    given = given_options(arguments, OPTIONS | {"further": getattr(arguments, "further_options", {})})
    given |= optional_stages.stage_options(arguments)
    with ExitStack() as stack:
        if not arguments.dry_run:
            stack.enter_context(chosen_cluster(arguments))
            if arguments.cluster is None and _is_default_by_sample(given):
                from sigemd_dask.cpus import thread_count
                from sigemd_dask.kernels.runtime.ahead import KernelList, compile_ahead

                compile_ahead(thread_count(), KernelList.SAMPLES.path)  # while the imports and the survey go on
        from sigemd_dask.api import plan

        planned = stack.enter_context(plan(arguments.source, arguments.groupby, **given, **input_options(arguments)))
        if arguments.dry_run:
            print(planned.dry_run())
            return
        print(planned.compute())
    print(f"Wrote {', '.join(given['out'])}" if "out" in given else "No table was written; --out names a file for it.")
