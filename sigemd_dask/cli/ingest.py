"""Write any input as a store, which later runs read quickly.

examples:
  sigemd ingest atlas.h5ad atlas.zarr --layer raw
  sigemd ingest counts.csv.gz counts.zarr --obs cells.csv
  sigemd ingest runs/*/filtered_feature_bc_matrix study.zarr --scratch /scratch/me
"""

import argparse
import json
from typing import Any

from sigemd_dask.cli.cluster import add_cluster_arguments, chosen_cluster


def _json_object(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError):
        raise argparse.ArgumentTypeError("""give a JSON object, such as '{"anon": true}'""") from None


INPUT_OPTIONS: dict[str, dict[str, Any]] = {
    "layer": {"help": "the matrix to read: a layer's name, or raw (default: X)"},
    "scale": {"choices": ("counts", "normalized", "log1p", "log2"), "help": "what the values are, if not counts"},
    "obs": {"metavar": "FILE", "help": "a table of cells and their labels, joined by name"},
    "scratch": {"metavar": "FOLDER", "help": "where to keep temporary files; every worker must see it"},
    "genome": {"help": "the genome to read from 10x files that hold several"},
    "feature_types": {"nargs": "+", "metavar": "TYPE", "help": "the 10x features to read (default: Gene Expression)"},
    "orientation": {"choices": ("genes-by-cells", "cells-by-genes"), "help": "the rows and columns of a text matrix"},
    "encoding": {"help": "of text files, such as utf-16 or cp1252 (default: utf-8)"},
    "decimal": {"choices": (".", ","), "metavar": "MARK", "help": "the decimal mark of text files, where ambiguous"},
    "source_column": {"metavar": "NAME", "help": "the column that names each cell's input (default: source)"},
    "storage_options": {"type": _json_object, "metavar": "JSON", "help": "fsspec's options for URLs"},
}


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    section = parser.add_argument_group("what to read")
    for name, settings in INPUT_OPTIONS.items():
        section.add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, **settings)


def input_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The input options that were given, as `sd.ingest` and `sd.run` take them."""
    return {name: value for name, value in vars(arguments).items() if name in INPUT_OPTIONS}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="source", help=".h5ad, Zarr, 10x folder or .h5, loom, CSV or TSV")
    parser.add_argument("store", help="the folder or URL to write, such as atlas.zarr")
    parser.add_argument("--overwrite", action="store_true", help="replace that store if it exists")
    add_input_arguments(parser)
    add_cluster_arguments(parser)


def execute(arguments: argparse.Namespace) -> None:
    from sigemd_dask.engine.ingestion import ingest

    sources = arguments.sources if len(arguments.sources) > 1 else arguments.sources[0]
    with chosen_cluster(arguments):
        print(ingest(sources, arguments.store, overwrite=arguments.overwrite, **input_options(arguments)))
