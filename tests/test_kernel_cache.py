"""An upgrade must not leave old code in the cache of kernels."""

import ast
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from sigemd_dask.kernels import compiling

KERNELS = Path(compiling.__file__).parent
CALLING = (
    "from toy.compiling import {kind}\nfrom toy.{callee} import {callee}\n@{kind}\ndef {name}(): return {callee}()"
)


def test_a_kernel_is_cached_until_one_that_it_calls_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    toy = tmp_path / "toy"
    toy.mkdir()
    shutil.copy(compiling.__file__, toy)
    (toy / "outer.py").write_text(CALLING.format(kind="kernel", name="outer", callee="middle"))
    (toy / "middle.py").write_text(CALLING.format(kind="inner_kernel", name="middle", callee="inner"))

    def value_and_hits(value):
        (toy / "inner.py").write_text(f"from toy.compiling import kernel\n@kernel\ndef inner(): return {value}")
        script = "from toy.outer import outer; print(outer(), len(outer.stats.cache_hits))"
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
