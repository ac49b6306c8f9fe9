"""How much memory a job takes in each process that works on it.

The constants are what `benchmarks.worker_memory` measures for the default method, and about 40% more.
"""

import runpy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from dask.utils import format_bytes

from sigemd_dask.cpus import thread_count
from sigemd_dask.engine.workers import active_client
from sigemd_dask.errors import InputError

PROCESS_BYTES = 400 * 2**20  # Python, the libraries and the compiled kernels
BYTES_PER_CELL = 140  # labels, depths and strata, which a process's threads share
BYTES_PER_ENTRY = 20  # of the block that a thread is testing
ALWAYS_FITS = 512 * 2**20
# The shares of its limit at which a dask worker starts to spill, and stops taking tasks.
SPILLING_SHARE, PAUSING_SHARE = 0.7, 0.8


class Worker(NamedTuple):
    threads: int
    memory: int


def workers_in_use(need: "Footprint") -> list[Worker]:
    """The kinds of worker that have a memory limit. Without a Client, it is this process."""
    if (client := active_client()) is not None:
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        return sorted({Worker(each["nthreads"], each["memory_limit"]) for each in workers if each["memory_limit"]})
    threads = thread_count()
    if need.of(threads) < ALWAYS_FITS:
        return []
    return [Worker(threads, _memory_limit())]


@cache
def _memory_limit() -> int:
    """The machine's or the container's. Importing all of distributed for this one module would take 0.2 s.

    A test compares this with the public `distributed.system.MEMORY_LIMIT`.
    """
    package = find_spec("distributed")
    assert package is not None and package.origin is not None
    return runpy.run_path(str(Path(package.origin).with_name("system.py")))["MEMORY_LIMIT"]


@dataclass(frozen=True)
class Footprint:
    cells: int
    block_entries: int  # in the largest block

    @property
    def per_process(self) -> int:
        return PROCESS_BYTES + BYTES_PER_CELL * self.cells

    @property
    def per_thread(self) -> int:
        return BYTES_PER_ENTRY * self.block_entries

    def of(self, threads: int) -> int:
        return self.per_process + threads * self.per_thread

    def suits(self, workers: Sequence[Worker]) -> bool:
        return all(self.of(threads) <= SPILLING_SHARE * memory for threads, memory in workers)

    def require_room(self, workers: Sequence[Worker]) -> None:
        for threads, memory in workers:
            if (needed := int(self.of(threads) / PAUSING_SHARE)) > memory:
                raise InputError(
                    f"A process with {threads} thread(s) needs a memory limit of {format_bytes(needed)} for this job, "
                    f"but has {format_bytes(memory)}. It holds {format_bytes(self.per_process)} for {self.cells:,} "
                    f"cells and {format_bytes(self.per_thread)} in each thread for a block of {self.block_entries:,} "
                    "entries, and a fifth stays free. Give it more memory or fewer threads, or lower block_entries."
                )
