"""Hold a run on a cluster in its middle, however quick it is. Its workers load this module as a preload."""

import os
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from sigemd_dask.engine import checkpoints
from sigemd_dask.io.files import is_partial

_FOLDER, _RESULTS = "SIGEMD_TEST_GATE_FOLDER", "SIGEMD_TEST_GATE_RESULTS"


class CheckpointGate:
    """Its state lies in files, so that every process sees it."""

    def __init__(self, folder):
        self._closed, self._reached = folder / "gate-closed", folder / "gate-reached"

    def close(self):
        self._reached.unlink(missing_ok=True)
        self._closed.touch()

    def open(self):
        self._closed.unlink(missing_ok=True)

    def is_reached(self):
        return self._reached.exists()

    def pass_through(self):
        while self._closed.exists():
            self._reached.touch()
            time.sleep(0.05)


@contextmanager
def closed_gate(host, results=1):
    """The workers that the host starts meanwhile stop before they add to a checkpoint that holds so many results."""
    gate = CheckpointGate(host.folder)
    gate.close()
    variables = {
        "DASK_DISTRIBUTED__WORKER__PRELOAD": repr([__name__]),
        _FOLDER: str(host.folder),
        _RESULTS: str(results),
    }
    try:
        with patch.dict(host.environment, variables):
            yield gate
    finally:
        gate.open()


def kept_results(folder):
    """The whole results in a checkpoint's folder or below it, and when each was written."""
    paths = [path for path in folder.rglob("*") if path.is_file() and not is_partial(path.name)]
    return {path: path.stat().st_mtime_ns for path in paths if path.stat().st_size}


def dask_setup(worker):
    gate, save = CheckpointGate(Path(os.environ[_FOLDER])), checkpoints.save

    def save_after_the_gate(path, value):
        if len(kept_results(path.parent)) >= int(os.environ[_RESULTS]):
            gate.pass_through()
        save(path, value)

    checkpoints.save = save_after_the_gate
