"""Compiling ahead, in other processes or by the command, and what the user is told meanwhile."""

import json
import logging
import os
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from numba import typeof

from sigemd_dask import rehearsal
from sigemd_dask.kernels.runtime import notices
from sigemd_dask.kernels.runtime.ahead import KernelList
from sigemd_dask.kernels.runtime.lanes import bundle_record
from sigemd_dask.kernels.runtime.signatures import build_type, describe_type
from sigemd_dask.kernels.sigemd.emd import Binning
from sigemd_dask.planning import Plan
from tests.support import REPOSITORY
from tests.support.processes import wait_until

# A helper waits in this import until the script lets it go, so it is never done before the script has acted.
TOY = """
import os, sys, time
while sys.argv[0] != "script.py" and not os.path.exists("go"):
    time.sleep(0.01)
from sigemd_dask.kernels.runtime.compiling import inner_kernel, kernel
@inner_kernel
def double(x):
    print("doubling", x)
    return 2 * x
@kernel
def slow(x): return double(x) + 1
@kernel
def late(x): return x - 1
"""
# It has no `if __name__ == "__main__"`, so it would print twice if a helper ran it again.
SCRIPT = """
import sys, psutil
from pathlib import Path
from sigemd_dask.kernels.runtime.ahead import compile_ahead
from toy_kernel import late, slow
compile_ahead(2, Path("list.jsonl"))
helpers = psutil.Process().children()
{action}
Path("go").touch()
print(slow(3), len(slow.stats.cache_hits), len(helpers))
"""


@pytest.fixture
def run_script(tmp_path):
    (tmp_path / "toy_kernel.py").write_text(TOY)
    entries = [("toy_kernel:gone", ["int64"]), ("toy_kernel:slow", ["int64"]), ("toy_kernel:late", ["int64"])]
    lines = [json.dumps({"kernel": name, "arguments": arguments}) for name, arguments in entries]
    (tmp_path / "list.jsonl").write_text("\n".join(lines))
    variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(REPOSITORY)}

    def run(action=""):
        (tmp_path / "script.py").write_text(SCRIPT.format(action=action))
        environment = os.environ | variables | {notices.SILENCING_VARIABLE: ""}
        command = [sys.executable, "script.py"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)

    return run


def test_a_helper_compiles_for_the_first_run_and_none_starts_for_the_second(run_script):
    first, second = run_script(), run_script()
    assert first.stdout == "doubling 3\n7 1 1\n" and first.stderr.startswith("Compiling for this processor")
    assert second.stdout == "doubling 3\n7 1 0\n" and not second.stderr


def test_a_run_compiles_for_itself_if_its_helper_dies(run_script):
    assert run_script("helpers[0].kill()").stdout == "doubling 3\n7 0 1\n"


def test_a_run_compiles_what_no_helper_has_begun(run_script):
    assert run_script("print(late(3), len(late.stats.cache_hits))").stdout == "2 0\ndoubling 3\n7 1 1\n"


def test_a_run_that_waits_for_its_helper_compiles_later_kernels_meanwhile(run_script):
    action = (
        "import threading; from tests.support.processes import wait_until; helpers[0].suspend()\n"
        "threading.Thread(target=lambda: (wait_until(lambda: late.signatures), helpers[0].resume())).start()"
    )
    assert run_script(action).stdout == "doubling 3\n7 1 1\n"


def test_a_helper_ends_with_its_run(run_script, tmp_path):
    helper = int(run_script("print(helpers[0].pid); sys.exit()").stdout)
    with pytest.raises(ProcessLookupError):
        os.kill(helper, 0)
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_helper_ends_even_if_its_run_cannot_tidy_up(run_script, tmp_path):
    helper = int(run_script("import os; print(helpers[0].pid, flush=True); os._exit(0)").stdout)

    def has_ended():
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(helper).status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(has_ended)
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_signature_is_rebuilt_from_its_description():
    frozen = np.zeros((2, 3)).T
    frozen.flags.writeable = False
    packed = np.zeros(2, [("slot", np.int32), ("depth", np.float64)])
    binning = Binning(np.zeros((1, 1), np.int32), np.zeros(1, np.int32), True)
    for value in (1, 0.5, True, frozen, packed, np.zeros(2, bundle_record("a b", "c")), (1, 2), (binning, 0.5)):
        rebuilt = build_type(json.loads(json.dumps(describe_type(typeof(value)))))
        assert rebuilt == typeof(value) and repr(rebuilt) == repr(typeof(value))


@pytest.mark.parametrize("listed", KernelList)
def test_the_shipped_lists_name_kernels(listed):
    entries = [json.loads(line) for line in listed.path.read_text().splitlines()]
    assert entries and all(entry["kernel"].startswith("sigemd_dask.kernels.") for entry in entries)


def test_compiling_is_announced_at_once_and_then_every_few_seconds(monkeypatch, caplog):
    monkeypatch.delenv(notices.SILENCING_VARIABLE)
    report = notices._Notices().report
    with caplog.at_level(logging.WARNING):
        for now in (0, 1, 2.5, 3, 5):
            monkeypatch.setattr(notices, "time", SimpleNamespace(monotonic=lambda now=now: now))
            report("kernels.tally", is_new_function=True)
    assert caplog.messages[0].startswith("Compiling for this processor")
    assert caplog.messages[1:] == [f"Compiling: {done} functions are done, and tally is next." for done in (2, 4)]


def test_a_method_that_refuses_logarithms_is_rehearsed_on_counts(monkeypatch):
    computed = []
    monkeypatch.setattr(Plan, "compute", lambda plan: computed.append(plan.job.dataset.read(np.arange(1)).values.dtype))
    rehearsal._test({"method": "limma", "sample": "donor"})
    assert computed == [np.uint8, np.uint16, np.uint32]


def test_after_the_command_a_run_compiles_nothing():
    """On the cache of the other tests, since an empty one would cost as much as they spend on compiling."""
    command = [sys.executable, "-m", "sigemd_dask", "compile", "--methods", "wilcoxon", "--threads", "1"]
    assert subprocess.check_output(command, cwd=REPOSITORY, text=True).splitlines()[-1].endswith("s: wilcoxon")
    script = (
        "import sigemd_dask as sd, numpy as np; from tests.support.generated import droplets\n"
        "cells = droplets(); cells.X = cells.X.tocsc(); cells.X.data[0] = 70_000\n"
        "sd.run(cells, 'side', method='wilcoxon')"
    )
    variables = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    said = subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY, env=variables, text=True)
    assert "data loaded" in said and "data saved" not in said
