"""Damaged and unreadable Zarr gives the right values or a message, never other values or a traceback."""

import errno
import json
import shutil

import google_crc32c
import numcodecs
import numpy as np
import pytest
import zarr
from fsspec.implementations.local import LocalFileSystem

import sigemd_dask as sd
from sigemd_dask.ingestion.opening import open_dataset
from sigemd_dask.io.store.reading import with_checksums
from tests.support import writers as w
from tests.support.fuzzing import mutations, refusal_allowed


@pytest.fixture
def store(adata, tmp_path, tiny_blocks):
    sd.ingest(adata, tmp_path / "a.zarr")
    return tmp_path / "a.zarr"


@pytest.mark.parametrize("shard", ["X/data/c/1", "X/indices/c/0"])
def test_fuzz_of_a_shard(store, adata, shard):
    dataset, refused = open_dataset(store), 0
    for label, damaged in mutations((store / shard).read_bytes(), rounds=100):
        (store / shard).write_bytes(damaged)
        refused += 1
        with refusal_allowed(label):
            np.testing.assert_array_equal(w.dense(dataset), adata.X.toarray())
            refused -= 1
    assert refused


def sealed(content):
    return content + google_crc32c.value(content).to_bytes(4, "little")


def test_fuzz_of_a_chunk_under_right_checksums(store, adata):
    """As a faulty writer would leave it. The values may be any, but must be safe for the kernels to index with."""
    shard, root = store / "X/indices/c/0", json.loads((store / "zarr.json").read_text())
    whole, reader = shard.read_bytes(), open_dataset(store).read
    index = np.frombuffer(whole[:64], "<u8").reshape(4, 2)
    chunks = [whole[offset : offset + size] for offset, size in index.tolist()]
    for label, damaged in mutations(chunks[0][:-4], rounds=100):
        sizes = np.array([len(damaged) + 4, *index[1:, 1].tolist()])
        head = sealed(np.column_stack((68 + np.cumsum(sizes) - sizes, sizes)).astype("<u8").tobytes())
        shard.write_bytes(b"".join((head, sealed(damaged), *chunks[1:])))
        root["attributes"]["sigemd"]["checksums"][0][0] = int.from_bytes(head[-4:], "little")
        with refusal_allowed(label):
            block = with_checksums(reader, root["attributes"]["sigemd"]["checksums"])(np.arange(adata.n_vars))
            assert len(block.cells) == adata.X.nnz and block.cells.max() < adata.n_obs


def test_fuzz_of_the_mark(store, adata):
    words = (b"int8", b"uint32", b"int16", b"128", b"[]")
    for label, damaged in mutations((store / "zarr.json").read_bytes(), rounds=60, words=words):
        (store / "zarr.json").write_bytes(damaged)
        with refusal_allowed(label):
            dataset = open_dataset(store)
            assert dataset.scale == "counts"
            np.testing.assert_array_equal(w.dense(dataset), adata.X.toarray())


@pytest.mark.parametrize("content", ["", "[]", "null", '{"attributes": 1}', '{"attributes": {"sigemd": 1}}'])
@pytest.mark.parametrize("file", ["zarr.json", "X/indptr/zarr.json", "obs/zarr.json"])
def test_metadata_of_the_wrong_form(store, file, content):
    (store / file).write_text(content)
    with pytest.raises(sd.InputError, match="damaged"):
        open_dataset(store)


def test_a_shard_that_may_not_be_read(store, monkeypatch):
    dataset = open_dataset(store)

    def refuse(*arguments, **options):  # A file's mode does not stop root, who runs the tests in a container.
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(LocalFileSystem, "cat_file", refuse)
    monkeypatch.setattr("sigemd_dask.io.locations.open", refuse, raising=False)
    with pytest.raises(sd.InputError, match=r"Cannot read .*c/0: Permission denied"):
        w.dense(dataset)
    with pytest.raises(sd.InputError, match=r"Cannot read .*zarr.json: Permission denied"):
        open_dataset(store)


def test_a_store_that_is_removed_after_the_plan(store):
    plan = sd.plan(store, "side", method="wilcoxon")
    shutil.rmtree(store)
    with pytest.raises(sd.InputError, match="removed"):
        plan.compute()


CODECS = {
    "blosc 2": (2, {"compressors": numcodecs.Blosc()}),
    "zlib 2": (2, {"compressors": numcodecs.Zlib()}),
    "gzip 2": (2, {"compressors": numcodecs.GZip()}),
    "plain 2": (2, {"compressors": None}),
    "zstd 3": (3, {}),
    "blosc 3": (3, {"compressors": zarr.codecs.BloscCodec()}),
    "sharded 3": (3, {"compressors": zarr.codecs.BloscCodec(), "shards": (60,)}),
    "index first 3": (
        3,
        {"compressors": zarr.codecs.BloscCodec(), "shards": {"shape": (60,), "index_location": "start"}},
    ),
}


@pytest.mark.parametrize(("version", "layout"), CODECS.values(), ids=CODECS)
def test_a_label_chunk_that_lost_its_end(adata, tmp_path, version, layout):
    path = w.anndata_zarr(adata, tmp_path / "plain.zarr", version)
    labels = zarr.open_group(path / "obs/side")
    labels.create_array("codes", data=labels["codes"][...], chunks=(60,), overwrite=True, **layout)
    assert open_dataset(path).obs["side"].tolist() == adata.obs["side"].tolist()
    chunk = path / "obs/side/codes" / ("0" if version == 2 else "c/0")
    chunk.write_bytes(chunk.read_bytes()[:-5])
    with pytest.raises(sd.InputError, match="damaged"):
        open_dataset(path).obs["side"]
