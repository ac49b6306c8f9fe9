"""The cache of kernels never gives old, damaged or another processor's code, and is never needed."""

import ast
import errno
import gc
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.types.functions import BaseFunction

from sigemd_dask import InputError, kernels
from sigemd_dask.kernels.runtime import caching, internals
from sigemd_dask.kernels.runtime.compiling import inner_kernel
from sigemd_dask.kernels.runtime.pipelines import EntryCompiler

KERNELS = Path(kernels.__file__).parent
IMPORT = "from sigemd_dask.kernels.runtime.compiling import {kind}\n"
CALLING = IMPORT + "from toy.{folder}.{callee} import {callee}\n@{kind}\ndef {name}(): return {callee}()"


def test_a_kernel_is_cached_until_one_that_it_calls_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    toy = tmp_path / "toy"
    # In folders of their own, as the real kernels are, and none beside the module that compiles them.
    for folder in ("method", "common"):
        (toy / folder).mkdir(parents=True)
    (toy / "method/outer.py").write_text(CALLING.format(kind="kernel", name="outer", folder="common", callee="middle"))
    (toy / "common/middle.py").write_text(
        CALLING.format(kind="inner_kernel", name="middle", folder="common", callee="inner")
    )

    def value_and_hits(value):
        (toy / "common/inner.py").write_text(IMPORT.format(kind="kernel") + f"@kernel\ndef inner(): return {value}")
        script = "from toy.method.outer import outer; print(outer(), len(outer.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-Bc", script], cwd=tmp_path, text=True).strip()

    assert [value_and_hits(value) for value in (1, 1, 2)] == ["1 0", "1 1", "2 0"]


def test_kernels_import_each_other_in_the_one_way_that_the_cache_follows():
    for path in KERNELS.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            place = f"{path.name}: write `from sigemd_dask.kernels.MODULE import NAME`, unindented"
            if isinstance(node, ast.Import):
                assert not any(each.name.startswith("sigemd_dask") for each in node.names), place
            elif isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("sigemd_dask")):
                assert not node.level and not node.col_offset, place
                assert find_spec(node.module).submodule_search_locations is None, place


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Makes a toy kernel as a new process would find it, with its cache in tmp_path / "cache"."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)

    def make(factor=2):
        source = f"{IMPORT.format(kind='kernel')}@kernel\ndef scaled(x): return x * {factor}"
        (tmp_path / "toy_kernel.py").write_text(source)
        shutil.rmtree(tmp_path / "__pycache__", ignore_errors=True)
        sys.modules.pop("toy_kernel", None)
        caching._source_digest.cache_clear()
        return __import__("toy_kernel").scaled

    yield make
    sys.modules.pop("toy_kernel", None)


def test_two_processors_that_fill_the_cache_at_once_keep_their_own_code(tmp_path, monkeypatch):
    files, save_index = caching._CheckedFiles([str(tmp_path)], "toy", "source"), IndexDataCacheFile._save_index
    first, second = (("signature", processor, "bytecode") for processor in ("skylake", "znver3"))

    def let_the_other_in(self, index):
        """The worst moment: this one has chosen its file, and has not yet said so."""
        if first in index:
            files.save(second, "code for znver3")
        save_index(self, index)

    monkeypatch.setattr(IndexDataCacheFile, "_save_index", let_the_other_in)
    files.save(first, "code for skylake")
    assert (files.load(first), files.load(second)) == ("code for skylake", "code for znver3")
    one, other = tmp_path.glob("*.nbc")
    content = one.read_bytes()
    one.write_bytes(other.read_bytes())
    other.write_bytes(content)
    assert (files.load(first), files.load(second)) == (None, None)


def test_each_processor_compiles_and_then_finds_its_own_code(fresh_kernel, tmp_path):
    assert fresh_kernel()(3) == 6
    script = "from toy_kernel import scaled; print(scaled(3), len(scaled.stats.cache_hits))"
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_CPU_NAME": "generic"}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables, text=True) == "6 0\n"
    again = fresh_kernel()
    assert again(3) == 6 and again.stats.cache_hits and len(list(tmp_path.rglob("*.nbi"))) == 2


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[:-20],
    "changed": lambda content: content[: len(content) // 2] + b"\xff" * 8 + content[len(content) // 2 + 8 :],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_compiled_again_and_mended(fresh_kernel, tmp_path, files, damage):
    fresh_kernel()(3)
    (path,) = tmp_path.rglob(files)
    path.write_bytes(damage(path.read_bytes()))
    for hits in (0, 1):
        scaled = fresh_kernel()
        assert (scaled(3), len(scaled.stats.cache_hits)) == (6, hits)


def test_a_full_disk_costs_only_the_cache_and_leaves_no_old_code(fresh_kernel, monkeypatch, caplog):
    def no_room(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert fresh_kernel(2)(3) == 6
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", no_room)
    assert [fresh_kernel(5)(3) for _ in range(2)] == [15, 15]
    assert caplog.text.count("No space left on device") == 1


def test_a_run_without_compiling_says_why_not():
    script = (
        "import sigemd_dask as sd\nfrom tests.support.generated import droplets\n"
        "try: sd.run(droplets(), 'side')\nexcept sd.InputError as error: print(error)"
    )
    variables = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    said = subprocess.check_output([sys.executable, "-c", script], cwd=KERNELS.parents[1], env=variables, text=True)
    assert said.startswith("NUMBA_DISABLE_JIT is set")


def test_a_numba_without_the_private_interfaces_is_named(fresh_kernel, monkeypatch):
    initialize = FunctionCache.__init__

    def without_the_attribute(self, function):
        initialize(self, function)
        del self._cache_file

    monkeypatch.setattr(FunctionCache, "__init__", without_the_attribute)
    with pytest.raises(InputError, match=r"lacks KernelCache._cache_file"):
        fresh_kernel()
    monkeypatch.delattr("numba.core.cgutils.unpack_tuple")
    with pytest.raises(InputError, match=r"numba .* lacks .*unpack_tuple.*pip install"):
        internals.require_internals()


@pytest.mark.parametrize("has_own_folder", [True, False])
def test_a_cache_that_an_administrator_filled_is_read_without_the_right_to_write(
    fresh_kernel, tmp_path, monkeypatch, has_own_folder
):
    def refuse_unless_own(locator):
        if not (has_own_folder and "__pycache__" in locator.get_cache_path()):
            raise PermissionError(errno.EACCES, "Permission denied")
        Path(locator.get_cache_path()).mkdir(exist_ok=True)

    assert fresh_kernel()(3) == 6
    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse_unless_own)
    scaled = fresh_kernel()
    assert (scaled(3), scaled(0.5), len(scaled.stats.cache_hits)) == (6, 1, 1)
    assert len(list(tmp_path.glob("__pycache__/*.nbc"))) == has_own_folder


def test_min_and_max_mean_in_a_kernel_what_they_mean_in_numba():
    def extremes(a, b):
        return min(a, b), max(a, b), min(b, 2, a), max(0.5, a, b)

    inner = inner_kernel(extremes)
    ours, plain = numba.njit(pipeline_class=EntryCompiler)(lambda a, b: inner(a, b)), numba.njit(extremes)
    for pair in ((np.nan, 1.0), (1.0, np.nan), (np.uint64(3), -1), (np.uint8(200), np.int32(-7))):
        assert repr(ours(*pair)) == repr(plain(*pair))
    assert BaseFunction.get_call_type.__module__.startswith("numba") and gc.isenabled()
