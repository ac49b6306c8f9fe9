"""Inputs and stores on a web server of the test's own, which may fail, refuse, or ignore ranges."""

import base64
import gc
import shutil
import socket
import traceback
from contextlib import ExitStack

import anndata as ad
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

import sigemd_dask as sd
from sigemd_dask.ingestion.concatenation import source_labels
from sigemd_dask.ingestion.opening import open_dataset
from sigemd_dask.io import locations
from sigemd_dask.io.arrays import Container
from sigemd_dask.io.remote import blocks, failures
from sigemd_dask.kernels.runtime import pipelines
from tests.support import writers as w
from tests.support.servers import every_tenth, serving


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "PAUSES_IN_SECONDS", (0,) * len(failures.PAUSES_IN_SECONDS))
    with serving(tmp_path) as started:
        yield started


def signed(server, name):
    return f"{server.url.replace('://', '://ann:SECRET@')}/{name}?signature=SECRET#SECRET"


def refusal(call, *arguments, **options):
    """The message, after checking that no error chained to it, shown or hidden, holds a secret."""
    with pytest.raises(sd.InputError) as raised:
        call(*arguments, **options)
    error = raised.value
    while error is not None:
        assert "SECRET" not in repr(error) + "".join(traceback.format_exception_only(error))
        error = error.__cause__ or error.__context__
    return str(raised.value)


def read_whole(address, **options):
    dataset = open_dataset(address, **options)
    return w.dense(dataset), dataset.obs["side"]


@pytest.mark.parametrize(
    ("layout", "compression"), [(sp.csr_matrix, None), (sp.csc_matrix, "gzip"), (np.asarray, None)]
)
def test_an_h5ad_is_downloaded_about_once_though_requests_fail(server, tmp_path, layout, compression):
    adata = w.cells(n_cells=2500, n_genes=1000)
    path = w.h5ad(w.with_matrix(adata, layout(adata.X.toarray())), tmp_path / "a.h5ad", compression=compression)
    server.fault = every_tenth(503)
    store = sd.ingest(f"{server.url}/a.h5ad", tmp_path / "a.zarr")
    assert server.faults and server.bytes_sent < 1.1 * path.stat().st_size
    np.testing.assert_array_equal(w.dense(open_dataset(store)), adata.X.toarray())


def test_any_range_of_a_remote_file_is_right(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4)
    content = bytes(range(30))
    file = blocks.RemoteFile("a", len(content), lambda start, stop: content[start:stop])
    assert all(file.read(start, stop) == content[start:stop] for start in range(33) for stop in range(33))


def garbage_is_collected():
    def collections():
        return sum(generation["collections"] for generation in gc.get_stats())

    before, lists = collections(), []
    lists.extend([] for _ in range(20_000))
    return collections() > before


def test_no_garbage_is_collected_while_h5py_waits_for_a_download(server, adata, tmp_path):
    """A collection in the downloading thread would wait for h5py's lock, for ever."""
    w.h5ad(adata, tmp_path / "a.h5ad")
    container = Container(locations.Location.of(f"{server.url}/a.h5ad"), is_hdf5=True)
    with ExitStack() as compiling:
        compiling.enter_context(pipelines._collector_paused())
        with container.open():
            with container.open():
                compiling.close()  # as when another thread's kernel is done
            assert not garbage_is_collected()
    assert garbage_is_collected()


def test_a_replaced_file_is_read_anew(server, adata, tmp_path):
    for factor in (1, 2):
        w.h5ad(w.with_matrix(adata, adata.X * factor), tmp_path / "a.h5ad")
        np.testing.assert_array_equal(read_whole(f"{server.url}/a.h5ad")[0], adata.X.toarray() * factor)


@pytest.mark.parametrize(("fault", "missing"), [(503, 404), ("drop", 403)])
def test_each_format_is_read_with_a_login_and_a_signature(server, adata, tmp_path, fault, missing):
    w.h5ad(adata, tmp_path / "a.h5ad")
    w.text(adata.to_df().T, tmp_path / "a.csv.gz")
    w.text(adata.obs, tmp_path / "cells.csv")
    w.tenx_folder(adata, tmp_path / "10x")
    sd.ingest(adata, tmp_path / "store.zarr")

    def check_and_fail(request):
        is_known = request.headers["Authorization"] == f"Basic {base64.b64encode(b'ann:SECRET').decode()}"
        return every_tenth(fault)(request) if is_known and request.path.endswith("?signature=SECRET") else 401

    server.fault, server.status_of_missing = check_and_fail, missing
    for name in ("a.h5ad", "a.csv.gz", "10x/matrix.mtx.gz", "store.zarr"):
        dataset = open_dataset(signed(server, name), obs=signed(server, "cells.csv"))
        w.assert_same(dataset, open_dataset(adata))
        assert dataset.location == f"{server.url}/{name}"


@pytest.mark.parametrize(
    ("status", "cause"),
    [(401, "401 Unauthorized"), (403, "403 Forbidden"), (503, "503 Service Unavailable"), (404, "does not exist")],
)
def test_a_refusal_names_its_cause_and_no_secret(server, adata, status, cause):
    server.fault = lambda request: status
    for name in ("a.h5ad", "a.zarr", "a.csv"):
        assert cause in refusal(open_dataset, signed(server, name))
    assert cause in refusal(open_dataset, adata, obs=signed(server, "cells.csv"))
    assert cause in refusal(sd.run, adata, "side", network=signed(server, "edges.tsv"))


@pytest.mark.parametrize("name", ["a.h5ad", "a.csv", "store.zarr"])
def test_a_server_that_fails_at_any_moment_is_not_called_damage(server, adata, tmp_path, monkeypatch, name):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2048)
    w.h5ad(adata, tmp_path / "a.h5ad")
    w.text(adata.to_df().T, tmp_path / "a.csv")
    sd.ingest(adata, tmp_path / "store.zarr")
    w.dense(open_dataset(signed(server, name)))
    needed = server.requests
    for served in np.unique(np.linspace(0, needed - 1, 12).astype(int)):
        server.requests = 0
        server.fault = lambda request, served=served: 401 if server.requests > served else None
        message = refusal(lambda: w.dense(open_dataset(signed(server, name))))
        assert "401" in message and "damaged" not in message


def test_addresses_that_lead_nowhere_show_no_secret(server, adata, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://ann:SECRET@127.0.0.1:{closed.getsockname()[1]}/a.h5ad?signature=SECRET"
        assert "Cannot connect" in refusal(open_dataset, address)
    assert "Protocol not known" in refusal(open_dataset, "htp://ann:SECRET@127.0.0.1/a.h5ad")
    (tmp_path / "a.h5ad").write_bytes(w.h5ad(adata, tmp_path / "a.h5ad").read_bytes()[:3000])
    assert "cut short" in refusal(open_dataset, signed(server, "a.h5ad"))
    assert "Cannot write" in refusal(sd.ingest, adata, signed(server, "new.zarr"))


def test_a_server_that_ignores_ranges(server, adata, tmp_path, monkeypatch):
    w.h5ad(adata, tmp_path / "a.h5ad")
    w.text(adata.to_df().T, tmp_path / "a.csv.gz")
    sd.ingest(adata, tmp_path / "store.zarr")
    server.gives_ranges = False
    w.assert_same(open_dataset(f"{server.url}/a.h5ad"), open_dataset(adata))
    monkeypatch.setattr(locations, "LARGEST_FILE_WITHOUT_RANGES", 100)
    w.assert_same(open_dataset(f"{server.url}/a.csv.gz"), open_dataset(adata))
    for name in ("a.h5ad", "store.zarr"):
        assert "ignores Range" in refusal(read_whole, signed(server, name))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(("version", "missing"), [(2, 403), (3, 404)])
def test_an_anndata_zarr_needs_no_listing(server, adata, tmp_path, version, missing):
    layered = w.with_matrix(adata, adata.X, layers={"twice": 2 * adata.X.toarray()})
    layered.obs["zeros"] = 0  # Its chunk is never written.
    w.anndata_zarr(layered, tmp_path / "a.zarr", version)
    server.status_of_missing = missing
    dataset = open_dataset(f"{server.url}/a.zarr", layer="twice")
    np.testing.assert_array_equal(w.dense(dataset), 2 * adata.X.toarray())
    assert not dataset.obs["zeros"].any()

    zarr.consolidate_metadata(tmp_path / "a.zarr")
    assert "'twice'" in refusal(open_dataset, f"{server.url}/a.zarr", layer="typo")


@pytest.mark.parametrize("refused", ["/codes/c/", "/"])
def test_a_refused_chunk_is_not_read_as_zeros(server, adata, tmp_path, refused):
    w.anndata_zarr(adata, tmp_path / "a.zarr", 3)
    dataset = open_dataset(f"{server.url}/a.zarr")

    def refuse_from_the_labels_on(request):
        if "/codes/c/" in request.path:
            server.fault = lambda request: 403 if refused in request.path else None
            return 403
        return None

    server.fault = refuse_from_the_labels_on
    assert "403" in refusal(dataset.obs.__getitem__, "side")


def test_a_chained_address(server, adata, tmp_path):
    w.text(adata.to_df().T, tmp_path / "a.csv")
    w.h5ad(adata, tmp_path / "a.h5ad")
    for name in ("a.csv", "a.h5ad"):
        options = {"simplecache": {"cache_storage": str(tmp_path / "cache")}}
        dataset = open_dataset(f"simplecache::{signed(server, name)}", storage_options=options)
        w.assert_same(dataset, open_dataset(adata))
        assert "SECRET" not in dataset.location


def test_joined_inputs_are_labelled_by_their_names_alone(server, adata, tmp_path):
    shutil.copy(w.h5ad(adata, tmp_path / "first.h5ad"), tmp_path / "second.h5ad")
    store = sd.ingest([signed(server, "first.h5ad"), f"{server.url}/second.h5ad?other=SECRET"], tmp_path / "a.zarr")
    assert set(ad.read_zarr(store.store).obs["source"]) == {"first", "second"}
    assert source_labels([r"C:\data\first.h5ad", r"C:\data\second.h5ad"]) == ["first", "second"]
