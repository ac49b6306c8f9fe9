"""Share the compiling of a first run with other processes, since numba compiles one function at a time in each.

A helper process compiles kernels into the cache, from which the run loads them. Helpers take the slowest first. The run
compiles whatever it needs that none has begun, and takes others while it waits, so all finish together.

A kernel's types are known only once it is called, so `make kernel-list` records them in lists. Nothing but time
depends on a list, or on a helper: whatever is not in the cache is compiled when it is called.
"""

import atexit
import gc
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name

from numba import config
from numba.core.targetconfig import ConfigStack

from sigemd_dask.kernels.runtime.caching import cache_of
from sigemd_dask.kernels.runtime.notices import report_compiling
from sigemd_dask.kernels.runtime.signatures import build_type

# Each takes about 300 MB. With more, the run would still wait for the slowest kernel.
MOST_HELPERS = 3
# A helper that takes longer than this is taken to be stuck.
HELPER_SECONDS = 120
_POLL_SECONDS = 0.1


class KernelList(Enum):
    """The kernels of one of the default's tests whose types are the same for any input, slowest first."""

    CELLS = "cells"
    SAMPLES = "samples"

    @property
    def path(self) -> Path:
        return Path(__file__).with_name(f"kernels_for_{self.value}.jsonl")


class _Task:
    """To compile the kernel and the signature that a line of a list names."""

    def __init__(self, line: str) -> None:
        entry = json.loads(line)
        self.line, self.kernel = line, resolve_name(entry["kernel"])
        self.signature = tuple(map(build_type, entry["arguments"]))
        self.left_by_helper, self._taken = threading.Event(), threading.Lock()

    @property
    def is_needed(self) -> bool:
        kept = cache_of(self.kernel)
        return kept.is_writable and not kept.size_of(self.signature, self.kernel.targetctx)

    def take(self) -> bool:
        """True for the first who asks."""
        return self._taken.acquire(blocking=False)

    def compile(self) -> None:
        with suppress(Exception):  # The list's types may be out of date. A true fault shows when the kernel is called.
            self.kernel.compile(self.signature)


@cache
def compile_ahead(cpus: int, listed: Path) -> None:
    """Start a helper for each CPU but one, unless the slowest kernel is in the cache."""
    # In a frozen program, sys.executable is that program.
    if cpus < 2 or config.DISABLE_JIT or getattr(sys, "frozen", False) or not sys.executable:
        return
    reading = _read_tasks(listed)
    if (slowest := next(reading, None)) is None or not slowest.is_needed:
        return
    helpers = []
    with suppress(OSError):  # The system may refuse another process.
        for _ in range(min(cpus - 1, MOST_HELPERS)):
            helpers.append(_start_helper())
    report_compiling(slowest.kernel.__module__)
    tasks = deque([slowest, *(task for task in reading if task.is_needed)])
    for task in tasks:
        cache_of(task.kernel).waits[task.signature] = partial(_take_or_wait, task, tasks)
    for helper in helpers:
        threading.Thread(target=_keep_busy, args=(helper, _take_next(tasks), tasks), daemon=True).start()


def _read_tasks(listed: Path) -> Iterator[_Task]:
    for line in listed.read_text("utf-8").splitlines():
        with suppress(ImportError, AttributeError):  # The list may be older than the kernels.
            yield _Task(line)


def _take_next(tasks: deque[_Task]) -> _Task | None:
    with suppress(IndexError):
        while not (task := tasks.popleft()).take():
            pass
        return task
    return None


def _take_or_wait(task: _Task, tasks: deque[_Task]) -> None:
    """Return when the run may load this kernel, or should compile it. While a helper is at it, compile others."""
    if task.take():
        return
    deadline = time.monotonic() + HELPER_SECONDS
    while task.is_needed and not task.left_by_helper.is_set() and time.monotonic() < deadline:
        # Inside the compiling of another kernel, one would inherit that kernel's options.
        if ConfigStack.top_or_none() is None and (other := _take_next(tasks)) is not None:
            cache_of(other.kernel).waits.pop(other.signature, None)
            other.compile()
        else:
            report_compiling(task.kernel.__module__)
            task.left_by_helper.wait(_POLL_SECONDS)


def _keep_busy(helper: subprocess.Popen, task: _Task | None, tasks: deque[_Task]) -> None:
    """Hand a helper one task after another, and then end it."""
    assert helper.stdin is not None and helper.stdout is not None
    while task is not None:
        is_alive = False
        with suppress(OSError, ValueError):
            helper.stdin.write(f"{task.line}\n".encode())
            is_alive = bool(helper.stdout.readline())
        task.left_by_helper.set()
        task = _take_next(tasks) if is_alive else None
    _end(helper)


def _start_helper() -> subprocess.Popen:
    """A new interpreter: forking is unsafe beside threads, and multiprocessing would run a user's script again."""
    variables = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "NUMBA_CACHE_DIR": config.CACHE_DIR}
    helper = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        bufsize=0,
        env=os.environ | variables | {"OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    atexit.register(_end, helper)
    return helper


def _end(helper: subprocess.Popen) -> None:
    """Files enter the cache whole, by renaming, so a helper can be ended at any moment."""
    helper.kill()
    with helper:  # which closes its pipes
        helper.wait()


def _help() -> None:
    """Answer each line with an empty one, once its kernel is in the cache."""
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            lines.put(line)
        os._exit(0)  # The pipe closes even if the run is killed, and so cannot call `_end`.

    gc.disable()
    sys.stdout = sys.stderr  # numba can be set to print what it does.
    threading.Thread(target=listen, daemon=True).start()
    while True:
        _Task(lines.get()).compile()
        os.write(1, b"\n")


if __name__ == "__main__":
    _help()
