"""Keep h5py and fsspec from waiting for each other for ever.

h5py holds its one lock while fsspec's thread downloads for it. If Python collects garbage in that thread and finds an
object of h5py, freeing it needs the same lock. h5py's manual advises turning the collector off meanwhile.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_pauses = 0
_thresholds = gc.get_threshold()


@contextmanager
def collector_paused() -> Iterator[None]:
    """No automatic collection runs until the last thread has left the block."""
    global _pauses, _thresholds
    with _lock:
        if _pauses == 0:
            # A thread that compiles a kernel disables the collector, and may enable it during this pause.
            _thresholds = gc.get_threshold()
            gc.set_threshold(0)
        _pauses += 1
    try:
        yield
    finally:
        with _lock:
            _pauses -= 1
            if _pauses == 0:
                gc.set_threshold(*_thresholds)
        # The threads' pauses may overlap for a whole ingest. No download waits for this thread, so it may collect.
        gc.collect(1)
