"""The store: what it keeps, and that neither damage nor a failed ingest passes unseen."""

import dataclasses
import errno
import gc
import itertools
import json
import pickle
import shutil
import subprocess
import sys

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client

import sigemd_dask as sd
from sigemd_dask.cli import main
from sigemd_dask.ingestion import transposition
from sigemd_dask.ingestion.opening import open_dataset
from sigemd_dask.io.dataset import Survey
from sigemd_dask.io.files import writing
from sigemd_dask.io.locations import Location
from sigemd_dask.io.store import shards
from tests.support import writers as w


@pytest.fixture
def store(adata, tmp_path, tiny_blocks):
    sd.ingest(adata, tmp_path / "a.zarr")
    return tmp_path / "a.zarr"


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_anndata_opens_the_store(adata, tmp_path, tiny_blocks):
    adata.obs["CD4/CD8"] = ["=x", None, "<b>"] * 20
    adata.obs["count"] = pd.array([1, None] * 30, "Int64")
    adata.obs["zero"], adata.obs["mixed"], adata.var["symbol"] = 0, [1, "1", "a"] * 20, "G" + adata.var_names
    adata.var_names = ["same"] * 2 + list(adata.var_names[2:])
    written = sd.ingest(adata, tmp_path / "a.zarr")
    with pytest.warns(UserWarning, match="not unique"):
        back = ad.read_zarr(written.store)
    assert (back.X.format, back.X.dtype, (back.X != adata.X).nnz) == ("csc", np.uint16, 0)
    assert list(back.var_names) == list(adata.var_names) and list(back.var["symbol"]) == list(adata.var["symbol"])
    assert list(back.obs["side"]) == list(adata.obs["side"])
    np.testing.assert_array_equal(back.uns["sigemd"]["total"], adata.X.toarray().sum(1))
    obs = open_dataset(written).obs
    assert obs.columns == list(adata.obs) and list(obs["mixed"][:3]) == ["1", "1", "a"] and not obs["zero"].any()
    assert obs["CD4/CD8"].isna().sum() == 20 and obs["CD4/CD8"][0] == "=x"
    pd.testing.assert_series_equal(obs["count"], adata.obs["count"].reset_index(drop=True))
    assert names_in(tmp_path) == ["a.zarr"]


@pytest.mark.parametrize("value", [0, 1])
def test_the_smallest_stores(tmp_path, value):
    written = sd.ingest(ad.AnnData(np.full((1, 1), value, np.float32)), tmp_path / "a.zarr")
    assert w.dense(open_dataset(written)).tolist() == ad.read_zarr(written.store).X.toarray().tolist() == [[value]]


def test_the_survey_is_decoded_as_zarr_decodes_it(adata, tmp_path, monkeypatch):
    monkeypatch.setattr("sigemd_dask.io.store.writing._TABLE_CHUNK_ROWS", 7)
    store = sd.ingest(adata, tmp_path / "a.zarr").store
    dataset, root = open_dataset(store), zarr.open_group(store, mode="r")
    found = {f"uns/sigemd/{each.name}": getattr(dataset.survey, each.name) for each in dataclasses.fields(Survey)}
    assert root["uns/sigemd/total"].nchunks > 1
    for key, values in (found | {"X/indptr": dataset.read.offsets}).items():
        np.testing.assert_array_equal(values, root[key][...], strict=True)


def test_a_gene_longer_than_a_shard(tmp_path, tiny_blocks):
    counts = np.random.default_rng(0).poisson([3, 0, 0.1, 3], (700, 4)).astype(np.float32)
    np.testing.assert_array_equal(w.dense(open_dataset(sd.ingest(ad.AnnData(counts), tmp_path / "a.zarr"))), counts)


def test_entries_past_32_bits(tmp_path):
    array = shards.ShardedArray(Location.of(tmp_path), 2**33, np.dtype("<i4"), "shuffle", 64, 2**20)
    array.prepare()
    checksums = {4096: array.write_shard(4096, np.arange(200))}
    array = dataclasses.replace(array, checksums=checksums)
    np.testing.assert_array_equal(array[2**32 + 10 : 2**32 + 150], np.arange(10, 150))


def test_a_store_keeps_its_layer_and_scale(adata, tmp_path):
    adata.layers["logs"] = w.logged(adata).X
    written = sd.ingest(adata, tmp_path / "a.zarr", layer="logs", scale="log1p")
    for options in ({}, {"layer": "logs", "scale": "log1p"}):
        dataset = open_dataset(written, **options)
        assert (dataset.layer, dataset.scale, dataset.in_memory) == ("logs", "log1p", False)
    assert len(pickle.dumps(dataset.read)) < 2000
    for options in ({"layer": "raw"}, {"scale": "log2"}):
        with pytest.raises(sd.InputError, match="Leave"):
            open_dataset(written, **options)


def _flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "flipped": _flip_a_bit,
}
PARTS = ["X/data/c/1", "X/indices/c/0", "X/indptr/c/0", "obs/side/codes/c/0", "var/_index/c/0", "uns/sigemd/total/c/0"]


def test_damage_is_an_error(store):
    misplaced = ("X/data/c/1", lambda path: shutil.copy(path.with_name("0"), path))
    for part, damage in [*itertools.product(PARTS, DAMAGE.values()), misplaced]:
        whole = (store / part).read_bytes()
        damage(store / part)
        with pytest.raises(sd.InputError, match="damaged"):
            dataset = open_dataset(store)
            w.dense(dataset), dataset.obs["side"], dataset.survey.total
        (store / part).write_bytes(whole)


def test_only_the_needed_shards_are_read(store, adata):
    (store / "X/data/c/1").unlink()
    np.testing.assert_array_equal(w.dense(open_dataset(store), [0, 39]), adata.X[:, [0, 39]].toarray())


def test_a_newer_format_is_refused(store):
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["sigemd"] = {"format_version": 2}
    (store / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(sd.InputError, match=r"format version 2.*Upgrade"):
        open_dataset(store)


def test_overwriting(store, adata, tmp_path):
    with pytest.raises(sd.InputError, match="exists already"):
        sd.ingest(adata[:20], store)
    earlier = open_dataset(store)
    sd.ingest(adata[:20], store, overwrite=True)
    assert open_dataset(store).n_cells == 20 and names_in(tmp_path) == ["a.zarr"]
    with pytest.raises(sd.InputError, match="replaced"):
        w.dense(earlier)
    with pytest.raises(sd.InputError, match="replaced"):
        earlier.survey.total.sum()
    source = w.h5ad(adata, tmp_path / "a.h5ad")
    for precious in (source, tmp_path):
        with pytest.raises(sd.InputError, match="not a store"):
            sd.ingest(source, precious, overwrite=True)


@pytest.mark.parametrize("module", ["store.shards", "scratch"])
def test_a_full_disk_harms_nothing(store, adata, tmp_path, monkeypatch, module):
    def full(path, buffers):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(f"sigemd_dask.io.{module}.write_from_task", full)
    with pytest.raises(sd.InputError, match="no room"):
        sd.ingest(adata[:50], store, overwrite=True)
    w.assert_same(open_dataset(store), open_dataset(adata))
    assert names_in(tmp_path) == ["a.zarr"]


def test_a_killed_ingest_leaves_nothing_that_opens(store, adata, tmp_path):
    script = (
        "import os, sys, sigemd_dask as sd, sigemd_dask.io.store.writing as store\n"
        "store._describe_matrix = lambda *arguments: os._exit(9)\n"
        "sd.ingest(*sys.argv[1:], overwrite=True)"
    )
    source = w.h5ad(adata[:20].copy(), tmp_path / "a.h5ad")
    assert subprocess.run([sys.executable, "-c", script, source, store], check=False).returncode == 9
    w.assert_same(open_dataset(store), open_dataset(adata))
    (partial,) = tmp_path.glob("a.zarr.partial-*")
    with pytest.raises(sd.InputError, match="unfinished"):
        open_dataset(partial)


def test_tasks_may_run_twice(adata, tmp_path, tiny_blocks, monkeypatch):
    monkeypatch.setattr(transposition, "_call", lambda task, *arguments: [task(*arguments), task(*arguments)][1])
    w.assert_same(open_dataset(sd.ingest(w.with_matrix(adata, adata.X.tocsc()), tmp_path / "a")), open_dataset(adata))


def test_on_a_cluster(adata, tmp_path, tiny_blocks):
    expected, source = open_dataset(adata), w.h5ad(w.with_matrix(adata, adata.X.tocsc()), tmp_path / "a.h5ad")
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as client:
        for given in (source, adata):
            dataset = open_dataset(sd.ingest(given, tmp_path / "a.zarr", overwrite=True))
            w.assert_same(dataset, expected)
        temporary = open_dataset(source, scratch=tmp_path)
        np.testing.assert_array_equal(
            client.submit(temporary.read, np.arange(40)).result().values, adata.X.tocsc().data
        )
        w.assert_same(temporary, expected)
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 20


def test_a_temporary_store_is_removed(adata, tmp_path, tiny_blocks):
    source, scratch = w.h5ad(adata, tmp_path / "a.h5ad"), tmp_path / "scratch"
    dataset = open_dataset(source, scratch=scratch)
    assert not dataset.in_memory and names_in(scratch)
    dataset.close()
    assert not names_in(scratch)
    read = open_dataset(source, scratch=scratch).read
    gc.collect()
    assert len(read(np.arange(40)).values) == adata.X.nnz
    del read
    gc.collect()
    assert not names_in(scratch)
    with pytest.raises(sd.InputError):
        open_dataset(source, scratch=scratch, scale="log2")
    assert not names_in(scratch)


def test_writing_a_file(tmp_path):
    target = tmp_path / "new/table.csv"
    with writing(target) as path:
        path.write_text("first")
        assert not target.exists()
    with pytest.raises(sd.InputError, match="exists already"), writing(target):
        pass
    with pytest.raises(KeyboardInterrupt), writing(target, overwrite=True) as path:
        path.write_text("half")
        raise KeyboardInterrupt
    assert target.read_text() == "first" and names_in(target.parent) == ["table.csv"]


def test_the_command(adata, tmp_path, capsys):
    folders = [str(w.tenx_folder(adata, tmp_path / name)) for name in ("day1", "day2")]
    arguments = ["ingest", *folders, str(tmp_path / "a.zarr"), "--source-column", "day"]
    assert main(arguments) == 0 and "120 cells, 40 genes" in capsys.readouterr().out
    assert set(open_dataset(tmp_path / "a.zarr").obs["day"]) == {"day1", "day2"}
    assert main(arguments) == 2 and "--overwrite" in capsys.readouterr().err
    assert main([*arguments, "--overwrite"]) == 0
