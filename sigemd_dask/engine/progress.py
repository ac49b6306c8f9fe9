"""Compute a graph, showing progress once the work proves long."""

import sys
from typing import Any

import dask
from dask.callbacks import Callback
from tqdm.auto import tqdm

QUIET_SECONDS = 2.0
LOG_INTERVAL_SECONDS = 30.0


def active_client() -> Any:
    """The distributed Client that dask would use, or None. Without one, distributed is never imported."""
    if "distributed" not in sys.modules:
        return None
    from distributed import Client

    return getattr(dask.base.get_scheduler(), "__self__", None) if Client.current is not None else None


def progress_bar(description: str, total: int) -> tqdm:
    """A bar on standard error that redraws seldom in a batch log."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=description,
        total=total,
        delay=QUIET_SECONDS,
        mininterval=0.1 if watched else LOG_INTERVAL_SECONDS,
        maxinterval=LOG_INTERVAL_SECONDS,
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}",
    )


class _LocalProgress(Callback):
    def __init__(self, description: str) -> None:
        self.description = description

    def _start_state(self, graph: Any, state: dict[str, Any]) -> None:
        self.bar = progress_bar(self.description, len(state["ready"]) + len(state["waiting"]))

    def _posttask(self, *task: Any) -> None:
        self.bar.update()

    def _finish(self, *outcome: Any) -> None:
        self.bar.close()


def compute(collection: Any, description: str) -> Any:
    """Compute one dask collection on the active Client, or else on dask's threads."""
    if active_client() is not None:
        return collection.compute()
    return collection.compute(callbacks=[_LocalProgress(description)._callback])
