"""Find genes whose distribution differs between groups of single cells."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sigemd_dask.errors import InputError
from sigemd_dask.version import __version__

if TYPE_CHECKING:
    from sigemd_dask import plots
    from sigemd_dask.api import plan, run
    from sigemd_dask.engine.clusters import cluster
    from sigemd_dask.engine.ingestion import ingest
    from sigemd_dask.evaluation.comparison import evaluate
    from sigemd_dask.evaluation.enrichment import enrich
    from sigemd_dask.evaluation.profile import Profile
    from sigemd_dask.evaluation.report import Evaluation
    from sigemd_dask.evaluation.simulation import simulate
    from sigemd_dask.io.network import Network
    from sigemd_dask.methods.imputation.settings import Imputation
    from sigemd_dask.planning import Plan
    from sigemd_dask.result import Result, load

# Imported on first use, so that `sigemd --help` does not wait for numba, dask and anndata.
_MODULE_OF = {
    "Evaluation": "evaluation.report",
    "Imputation": "methods.imputation.settings",
    "Network": "io.network",
    "Plan": "planning",
    "Profile": "evaluation.profile",
    "Result": "result",
    "cluster": "engine.clusters",
    "enrich": "evaluation.enrichment",
    "evaluate": "evaluation.comparison",
    "ingest": "engine.ingestion",
    "load": "result",
    "plan": "api",
    "run": "api",
    "simulate": "evaluation.simulation",
}

__all__ = [
    "Evaluation",
    "Imputation",
    "InputError",
    "Network",
    "Plan",
    "Profile",
    "Result",
    "__version__",
    "cluster",
    "enrich",
    "evaluate",
    "ingest",
    "load",
    "plan",
    "plots",
    "run",
    "simulate",
]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module(f"{__name__}.plots")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
