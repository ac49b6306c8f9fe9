"""Record the kernels that a first run shares with other processes. Run it after changing their arguments.

With --check, write nothing, and exit with 1 if a list is out of date.
"""

import json
import multiprocessing
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from numba.core.dispatcher import Dispatcher
from numba.core.targetconfig import ConfigStack

import sigemd_dask as sd
from sigemd_dask.kernels.runtime.ahead import KernelList
from sigemd_dask.kernels.runtime.caching import KernelCache, cache_of
from sigemd_dask.kernels.runtime.signatures import describe_type
from sigemd_dask.rehearsal import example_inputs

SAMPLE = {KernelList.CELLS: None, KernelList.SAMPLES: "donor"}


def current_list(listed):
    """The kernels that have one signature for every kind of input, those with most code first."""
    called, first_run, compile_kernel = {}, [], Dispatcher.compile

    def record(kernel, signature):
        if ConfigStack.top_or_none() is None:  # Python calls it, and not another kernel.
            called.setdefault(kernel)
        return compile_kernel(kernel, signature)

    with tempfile.TemporaryDirectory() as folder, patch.object(Dispatcher, "compile", record):
        for source in example_inputs(Path(folder)):
            sd.plan(source, "side", sample=SAMPLE[listed], threads=1).compute()
            first_run = first_run or list(called)
    kernels = [each for each in first_run if isinstance(cache_of(each), KernelCache) and len(each.signatures) == 1]
    kernels.sort(key=lambda each: -cache_of(each).size_of(each.signatures[0], each.targetctx))
    entries = (
        {
            "kernel": f"{kernel.__module__}:{kernel.__name__}",
            "arguments": [describe_type(kind) for kind in kernel.signatures[0]],
        }
        for kernel in kernels
    )
    return "".join(f"{json.dumps(entry)}\n" for entry in entries)


if __name__ == "__main__":
    # A kernel is seen only at its first call, so each list needs a process of its own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as processes:
        for listed in KernelList:
            text = processes.apply(current_list, [listed])
            if "--check" not in sys.argv:
                listed.path.write_text(text)
            elif text != listed.path.read_text():
                sys.exit("A list of kernels is out of date, which slows the first run. `make kernel-list` renews it.")
