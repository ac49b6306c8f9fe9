"""Ctrl-C in a process that lives on, as a notebook's does."""

import importlib
import signal
import sys
import threading

import dask
import pytest

from sigemd_dask.engine import threads
from sigemd_dask.engine.running import compute
from tests.support.processes import PATIENCE, wait_until

HEARD = threading.Event()


def press_ctrl_c():
    """Until it is heard: Python misses a signal that comes just as it begins to wait for a lock."""
    while not HEARD.is_set():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        HEARD.wait(0.5)


def interrupt_once(number, frame):
    if not HEARD.is_set():
        HEARD.set()
        raise KeyboardInterrupt


@pytest.fixture
def give_up():
    """Ends endless tasks even if the test fails."""
    HEARD.clear()
    earlier, event = signal.signal(signal.SIGINT, interrupt_once), threading.Event()
    yield event
    event.set()
    signal.signal(signal.SIGINT, earlier)


def test_ctrl_c_stops_every_task_and_the_next_run_works(give_up):
    all_started, stopped = threading.Barrier(2, press_ctrl_c), [threading.Event(), threading.Event()]

    def endless(number):
        try:
            all_started.wait(PATIENCE)
            while not give_up.is_set():
                sum(range(1000))
        finally:
            stopped[number].set()

    with dask.config.set(num_workers=2):
        with pytest.raises(KeyboardInterrupt):
            compute(dask.delayed([dask.delayed(endless)(number) for number in range(2)]), "Testing")
        assert all(event.wait(PATIENCE) for event in stopped)
        assert compute(dask.delayed(sum)([1, 2]), "Testing") == 3


def test_a_task_finishes_its_import_before_it_is_stopped(give_up, tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text(
        f"import {__name__} as test\ntest.press_ctrl_c()\ntest.interrupted.wait({PATIENCE})\nis_whole = True"
    )
    monkeypatch.syspath_prepend(tmp_path)
    interrupted, stopped = threading.Event(), threading.Event()
    monkeypatch.setitem(globals(), "interrupted", interrupted)
    chances, may_interrupt = [], threads._may_interrupt
    monkeypatch.setattr(threads, "_may_interrupt", lambda thread: chances.append(thread) or may_interrupt(thread))

    def importing():
        try:
            importlib.import_module("slow_module")
            while not give_up.is_set():
                sum(range(1000))
        finally:
            stopped.set()

    with pytest.raises(KeyboardInterrupt):
        compute(dask.delayed(importing)(), "Testing")
    wait_until(lambda: len(chances) >= 2 or stopped.is_set())
    interrupted.set()
    assert stopped.wait(PATIENCE) and sys.modules.pop("slow_module").is_whole
