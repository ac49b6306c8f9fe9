"""The flags of imputation and of the network vote, which become `impute=` and `network=`."""

import argparse
from typing import Any

from sigemd_dask.errors import InputError

IMPUTATION: dict[str, dict[str, Any]] = {
    "kind": {"choices": ("auto", "exact", "atlas"), "help": "fit each zero, or each cell once (default: by size)"},
    "min_detection": {"type": float, "metavar": "SHARE", "help": "of cells that detect a predictor (default: 0.8)"},
    "n_genes": {"type": int, "metavar": "N", "help": "correlated predictors in a fit (default: half, up to 100)"},
    "min_correlation": {"type": float, "metavar": "R", "help": "use all predictors at least this correlated"},
    "steps": {"type": int, "metavar": "N", "help": "the most steps of the lasso (default: 40)"},
    "neighbors": {"type": int, "metavar": "N", "help": "similar cells in an atlas fit (default: 200)"},
}
NETWORK: dict[str, dict[str, Any]] = {
    "organism": {"metavar": "NAME", "help": "such as human, mouse or an NCBI taxonomy id"},
    "min_score": {
        "type": float,
        "metavar": "SCORE",
        "help": "keep edges of at least this score (STRING's default: 400)",
    },
    "proteins": {"metavar": "FILE", "help": "STRING's protein.info table (default: the one beside the links)"},
}


def add_stage_arguments(parser: argparse.ArgumentParser) -> None:
    imputation, network = parser.add_argument_group("imputation"), parser.add_argument_group("network")
    imputation.add_argument("--impute", action="store_true", help="replace the zeros that matter by lasso fits")
    network.add_argument("--network", metavar="FILE", help="BioGRID, STRING or a list of edges, for a neighbours' vote")
    for section, stage, flags in ((imputation, "impute", IMPUTATION), (network, "network", NETWORK)):
        for name, settings in flags.items():
            section.add_argument(_flag(stage, name), **settings)


def stage_options(arguments: argparse.Namespace) -> dict[str, Any]:
    imputation, network = _settings(arguments, "impute", IMPUTATION), _settings(arguments, "network", NETWORK)
    options: dict[str, Any] = {"impute": imputation or True} if arguments.impute else {}
    if arguments.network is not None:
        from sigemd_dask.io.network import Network

        options["network"] = Network(arguments.network, **network)
    return options


def _settings(arguments: argparse.Namespace, stage: str, flags: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name in flags if (value := getattr(arguments, f"{stage}_{name}")) is not None}
    if given and not getattr(arguments, stage):
        raise InputError(f"{_flag(stage, next(iter(given)))} has no effect without --{stage}. Add that, or remove it.")
    return given


def _flag(stage: str, name: str) -> str:
    return f"--{stage}-{name.replace('_', '-')}"
