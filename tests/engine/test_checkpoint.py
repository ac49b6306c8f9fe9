"""A rerun does only what is left, and never reuses what no longer holds."""

import math
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import sigemd_dask as sd
from sigemd_dask.engine import checkpoints, memory, passes
from sigemd_dask.methods import METHODS
from tests.support import REPOSITORY
from tests.support.generated import droplets, run

SMALL_BLOCKS = {"block_entries": 15_000}


def make_cells():
    cells = droplets((40, 40, 30), changed=40)
    rng = np.random.default_rng(0)
    cells.obs = cells.obs.assign(
        age=rng.normal(size=110), lane=rng.integers(2, size=110), total=rng.uniform(2e3, 3e3, 110)
    )
    return cells


@pytest.fixture(autouse=True)
def only_blocks_are_kept(monkeypatch):
    """Otherwise what else is kept would depend on the machine's speed."""
    monkeypatch.setattr(checkpoints, "WORTH_KEEPING_SECONDS", math.inf)


@pytest.fixture
def cells():
    return make_cells()


@pytest.fixture
def reads(monkeypatch):
    """The number of genes in each block that is read."""
    sizes, read = [], passes.GeneBlock.__new__

    def counting(kind, genes, *rest):
        sizes.append(len(genes))
        return read(kind, genes, *rest)

    monkeypatch.setattr(passes.GeneBlock, "__new__", counting)
    return sizes


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.table, expected.table, check_exact=True)


def test_only_the_missing_and_damaged_blocks_are_computed_again(cells, tmp_path, reads):
    first = run(cells, checkpoint=tmp_path, **SMALL_BLOCKS)
    blocks = sorted(tmp_path.glob("*/test-*"))
    assert len(blocks) > 5
    reads.clear()
    assert_same(run(cells, checkpoint=tmp_path, **SMALL_BLOCKS), first)
    assert not reads

    blocks[0].unlink()
    assert "the checkpoint spares" in sd.plan(cells, "side", checkpoint=tmp_path, **SMALL_BLOCKS).dry_run()
    blocks[1].write_bytes(b"")
    content = bytearray(blocks[2].read_bytes())
    content[len(content) // 2] ^= 1
    blocks[2].write_bytes(content)
    reads.clear()
    assert_same(run(cells, checkpoint=tmp_path, **SMALL_BLOCKS), first)
    assert 3 <= len(reads) < len(blocks)
    assert_same(first, run(cells))


def change_a_count(cells):
    cells.X.data[0] += 1


def exchange_two_counts(cells):
    """Every cell and every gene keeps its total and its number of entries."""
    genes = np.flatnonzero(cells.X[:2].toarray().min(0) > 1)[:2]
    for cell, gene in np.ndindex(2, 2):
        cells.X[cell, genes[gene]] += 1 if cell == gene else -1


def exchange_two_labels(cells):
    pair = [cells.obs.index[cells.obs["side"] == side][0] for side in "ab"]
    cells.obs.loc[pair, "side"] = ["b", "a"]


def reverse(column):
    def change(cells):
        cells.obs[column] = cells.obs[column].to_numpy()[::-1]

    return change


@pytest.mark.parametrize(
    ("before", "change"),
    [
        ({}, change_a_count),
        ({}, exchange_two_counts),
        ({}, exchange_two_labels),
        ({"batch": "lane"}, reverse("lane")),
        ({"depth": "total"}, reverse("total")),
        ({"covariates": ["age"]}, reverse("age")),
        ({}, {"reference": "b"}),
        ({}, {"cells": "lane == 0"}),
        ({}, {"genes": [f"gene{number}" for number in range(1, 600)]}),
        ({}, {"zeros": "drop"}),
        ({}, {"bin_size": 0.3}),
        ({}, {"fdr": 0.5}),
        ({}, {"method": "wilcoxon"}),
        ({"permutations": 50}, {"seed": 1}),
        ({"permutations": 50}, {"permutations": 60}),
    ],
)
def test_a_change_of_data_labels_or_options_gives_the_fresh_table(cells, tmp_path, monkeypatch, before, change):
    monkeypatch.setattr(checkpoints, "WORTH_KEEPING_SECONDS", 0)
    earlier = run(cells, checkpoint=tmp_path, **before)
    if callable(change):
        change(cells)
    after = before if callable(change) else before | change
    fresh = run(cells, **after)
    assert not fresh.table.equals(earlier.table)
    assert_same(run(cells, checkpoint=tmp_path, **after), fresh)


def test_a_store_that_was_moved_keeps_its_results(cells, tmp_path, reads):
    sd.ingest(cells, tmp_path / "a.zarr")
    first = run(tmp_path / "a.zarr", checkpoint=tmp_path / "kept")
    reads.clear()
    assert_same(run((tmp_path / "a.zarr").rename(tmp_path / "b.zarr"), checkpoint=tmp_path / "kept"), first)
    assert not any(reads)


def test_another_release_reuses_nothing(cells, tmp_path, monkeypatch, reads):
    run(cells, checkpoint=tmp_path)
    first = len(reads)
    monkeypatch.setattr(checkpoints, "release", lambda: "another")
    run(cells, checkpoint=tmp_path)
    assert len(reads) == 2 * first


def test_blocks_cut_for_small_workers_are_reused_by_larger_ones(cells, tmp_path, monkeypatch, reads):
    monkeypatch.setattr(passes, "SMALLEST_BLOCK", 1000)
    monkeypatch.setattr(passes, "FEWEST_BLOCKS", 1)
    with monkeypatch.context() as small:
        limit = memory.Footprint(110, 50_000).of(1) / memory.SPILLING_SHARE
        small.setattr(passes, "workers_in_use", lambda need: [memory.Worker(1, int(limit))])
        first = run(cells, checkpoint=tmp_path)
    assert len(list(tmp_path.glob("*/test-*"))) > 1
    reads.clear()
    assert_same(run(cells, checkpoint=tmp_path), first)
    assert not reads


def names_of_results(folder):
    """What each method would call its last blocks, with nothing computed."""
    names = []
    for options in [*({"method": method} for method in METHODS), {"impute": True}, {"covariates": ["age"]}]:
        plan = sd.plan(make_cells(), "side", **options)
        steps, checkpoint = [block.step for block in plan.graph.blocks], checkpoints.Checkpoint(folder, "")
        checkpoint.kept(passes.ancestry(steps))
        names += [str(checkpoint.path(step)) for step in steps]
    return names


def test_every_method_names_its_results_alike_in_another_process(tmp_path):
    code = f"from tests.engine.test_checkpoint import *; print(*names_of_results({str(tmp_path)!r}), sep='\\n')"
    other = subprocess.check_output(
        [sys.executable, "-c", code], cwd=REPOSITORY, env=os.environ | {"PYTHONHASHSEED": "1"}
    )
    names = names_of_results(tmp_path)
    assert other.decode().splitlines() == names
    assert len(set(names)) == len(names)


def test_a_place_that_cannot_be_a_checkpoint_is_refused(cells, tmp_path):
    (tmp_path / "file").touch()
    for place, message in ((tmp_path / "file", "not a folder"), ("memory://folder", "is a URL")):
        with pytest.raises(sd.InputError, match=message):
            sd.plan(cells, "side", checkpoint=place)


@pytest.mark.skipif(os.geteuid() != 0, reason="giving a folder away takes root")
def test_the_folder_is_private_and_that_of_another_user_is_not_read(cells, tmp_path):
    run(cells, checkpoint=tmp_path)
    (folder,) = tmp_path.iterdir()
    assert folder.stat().st_mode & 0o077 == 0
    os.chown(folder, 12345, -1)
    with pytest.raises(sd.InputError, match="another user"):
        run(cells, checkpoint=tmp_path)
