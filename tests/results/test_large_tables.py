"""A table that is built in runs of comparisons, from blocks on disk, is the one that is built at once."""

import pickle

import dask
import pandas as pd
import pytest

import sigemd_dask as sd
from sigemd_dask import planning
from sigemd_dask.engine.gathering import BlocksInMemory, BlocksOnDisk
from sigemd_dask.results import record, table
from tests.support.generated import droplets, run


@pytest.fixture(scope="module")
def cells():
    cells = droplets((40, 40, 40, 40, 40), changed=40)
    cells.obs["side"] = cells.obs["side"].replace({"e": "=e, f"})
    cells.obs["pair"] = cells.obs["side"] < "c"
    cells.obs["lane"] = [number % 3 for number in range(len(cells))]
    return cells


def shrink(monkeypatch, rows):
    for module in (table, planning):
        monkeypatch.setattr(module, "ROWS_AT_ONCE", rows)


@pytest.mark.parametrize("rows", [1, 1800])
@pytest.mark.parametrize(
    "options", [{}, {"correct": "all"}, {"groupby": "pair", "within": "lane", "correct": "all"}, {"within": "lane"}]
)
def test_runs_give_the_same_table(cells, monkeypatch, options, rows):
    expected = run(cells, **options).table
    shrink(monkeypatch, rows)
    pd.testing.assert_frame_equal(run(cells, block_entries=50_000, **options).table, expected, check_exact=True)


@pytest.mark.parametrize(
    ("name", "read"),
    [("t.parquet", pd.read_parquet), ("t.csv", pd.read_csv), ("t.sigemd", lambda path: sd.load(path).table)],
)
def test_a_file_is_written_without_loading_the_table_which_loads_exactly_later(
    cells, tmp_path, monkeypatch, name, read
):
    expected = run(cells, out=tmp_path / f"whole-{name}").table
    shrink(monkeypatch, 1200)
    with monkeypatch.context() as unloadable:
        unloadable.delattr(table.BlockTable, "load")
        result = run(cells, out=tmp_path / name, scratch=tmp_path / "scratch")
        assert "=e, f" in repr(result)
    pd.testing.assert_frame_equal(read(tmp_path / name), read(tmp_path / f"whole-{name}"), check_exact=True)
    assert not list((tmp_path / "scratch").iterdir())
    (tmp_path / name).unlink()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).table, expected, check_exact=True)
    pd.testing.assert_frame_equal(result.table, expected, check_exact=True)


@pytest.mark.parametrize("options", [{}, {"pairwise": True}, {"correct": "all"}], ids=str)
@pytest.mark.parametrize("skipped", [(), (0, 3)])
def test_a_table_written_over_its_blocks_is_the_one_read_from_disk(cells, monkeypatch, options, skipped):
    planned = sd.plan(cells, "side", sample=None, block_entries=50_000, **options)
    rows = [row for row in planned.job.design.rows if row.comparison not in skipped]
    in_memory, on_disk = BlocksInMemory([len(genes) for genes in planned.job.engine.blocks]), BlocksOnDisk()
    for position, columns in reversed(list(enumerate(dask.compute(*planned.graph.blocks)))):
        in_memory.add(position, columns)
        on_disk.add(position, columns)
    expected = table.BlockTable(planned.layout, on_disk, rows).load()
    monkeypatch.setattr(table, "ROWS_IN_CACHE", 1)
    pd.testing.assert_frame_equal(table.consume(planned.layout, in_memory, rows), expected, check_exact=True)


def test_the_summary_is_the_same_however_the_table_is_cut(cells, monkeypatch):
    expected = run(cells).summary
    monkeypatch.setattr(record, "ROWS_SUMMARIZED_AT_ONCE", 251)
    pd.testing.assert_frame_equal(run(cells).summary, expected, check_exact=True)
