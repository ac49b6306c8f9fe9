"""Inputs and stores at URLs: in fsspec's memory, and on an S3 server of the test's own."""

import os
import re
import subprocess
import sys
from urllib.parse import urlsplit
from uuid import uuid4

import fsspec
import numpy as np
import pytest
from distributed import Client

import sigemd_dask as sd
from sigemd_dask.ingestion.opening import open_dataset
from tests.support import writers as w
from tests.support.generated import run
from tests.support.processes import wait_until
from tests.support.servers import every_tenth, serving


@pytest.fixture
def memory():
    url = f"memory://{uuid4().hex}"
    yield url, {}
    fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.fixture
def s3(monkeypatch, tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    quiet = {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull, "NO_PROXY": "127.0.0.1"}
    for name, value in {**quiet, "AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}.items():
        monkeypatch.setenv(name, value)
    log = tmp_path_factory.mktemp("s3") / "server.log"
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", "0"]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            address = wait_until(lambda: _address_of(server, log), explain=log.read_text)
            options = {"endpoint_url": address, "key": "dummy", "secret": "dummy"}
            fsspec.filesystem("s3", **options).mkdir("bucket")
            yield "s3://bucket", options
        finally:
            server.terminate()


@pytest.fixture
def gateway(s3):
    """A server in front of S3 that counts and can fail, and the options that lead through it."""
    with serving(behind=urlsplit(s3[1]["endpoint_url"]).port) as server:
        yield server, {"storage_options": s3[1] | {"endpoint_url": server.url}}


def _address_of(server, log):
    """The server takes any free port, and names it once it listens."""
    assert server.poll() is None, 'the S3 server did not start; it needs "moto[server]"'
    found = re.search(r"Running on (http://127\.0\.0\.1:\d+)\D", log.read_text())
    return found and found[1]


@pytest.mark.parametrize("place", ["memory", pytest.param("s3", marks=pytest.mark.service)])
def test_inputs_and_stores_at_a_url(place, request, adata, tmp_path, tiny_blocks):
    url, storage = request.getfixturevalue(place)
    fs, options, expected = fsspec.url_to_fs(url, **storage)[0], {"storage_options": storage}, open_dataset(adata)
    w.h5ad(adata, tmp_path / "a.h5ad", compression="gzip")
    w.anndata_zarr(adata, tmp_path / "plain.zarr", 3)
    w.tenx_folder(adata, tmp_path / "10x")
    w.text(adata.to_df().T, tmp_path / "a.csv.gz")
    w.text(adata.obs, tmp_path / "cells.csv")
    fs.put(f"{tmp_path}/", f"{url}/in", recursive=True)
    for name in ("a.h5ad", "plain.zarr", "10x", "a.csv.gz"):
        w.assert_same(open_dataset(f"{url}/in/{name}", obs=f"{url}/in/cells.csv", **options), expected)

    store = f"{url}/out/a.zarr"
    sd.ingest(w.cells(seed=1, n_cells=90), store, **options)
    with pytest.raises(sd.InputError, match="exists already"):
        sd.ingest(adata, store, **options)
    with pytest.raises(sd.InputError, match="raw counts"):
        sd.ingest(adata, store, scale="log2", overwrite=True, **options)
    assert open_dataset(store, **options).n_cells == 90
    sd.ingest(f"{url}/in/a.h5ad", store, overwrite=True, **options)
    w.assert_same(open_dataset(store, **options), expected)
    assert run(store, **options).table.equals(run(adata).table)
    fs.invalidate_cache()
    assert all("/out/a.zarr/" in path for path in fs.find(f"{url}/out"))

    fs.rm(f"{store}/X/data/c/1")
    with pytest.raises(sd.InputError, match="damaged"):
        w.dense(open_dataset(store, **options))
    with pytest.raises(sd.InputError, match="does not exist"):
        open_dataset(f"{url}/typo.zarr", **options)


@pytest.mark.service
def test_workers_write_and_read_s3(s3, adata, tmp_path, tiny_blocks):
    url, storage = s3
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        sd.ingest(w.h5ad(adata, tmp_path / "a.h5ad"), f"{url}/a.zarr", storage_options=storage)
        read = open_dataset(f"{url}/a.zarr", storage_options=storage).read
        np.testing.assert_array_equal(client.submit(read, np.arange(40)).result().values, adata.X.tocsc().data)
    with pytest.raises(sd.InputError, match="Cannot write"):
        sd.ingest(adata, "s3://no-such-bucket/a.zarr", storage_options=storage)


@pytest.mark.service
def test_an_h5ad_is_downloaded_about_once_though_requests_fail(s3, gateway, tmp_path):
    (server, options), adata = gateway, w.cells(n_cells=5000, n_genes=2000)
    path = w.h5ad(adata, tmp_path / "a.h5ad")
    fsspec.filesystem("s3", **s3[1]).put(str(path), "bucket/a.h5ad")
    server.fault = every_tenth(503)
    store = sd.ingest("s3://bucket/a.h5ad", tmp_path / "a.zarr", **options)
    assert server.faults and server.bytes_sent < 1.1 * path.stat().st_size
    np.testing.assert_array_equal(w.dense(open_dataset(store)), adata.X.toarray())


@pytest.mark.service
def test_a_bucket_that_may_be_read_and_not_listed(s3, gateway, adata, tmp_path):
    server, options = gateway
    w.h5ad(adata, tmp_path / "a.h5ad")
    w.anndata_zarr(adata, tmp_path / "plain.zarr", 2)
    w.text(adata.to_df().T, tmp_path / "a.csv.gz")
    sd.ingest(adata, tmp_path / "store.zarr")
    fsspec.filesystem("s3", **s3[1]).put(f"{tmp_path}/", "bucket", recursive=True)
    # Without the right to list, S3 also answers 403 for a key that it does not have.
    server.fault = lambda request: 403 if urlsplit(request.path).path.strip("/") == "bucket" else None
    server.status_of_missing = 403
    for name in ("a.h5ad", "plain.zarr", "a.csv.gz", "store.zarr"):
        w.assert_same(open_dataset(f"s3://bucket/{name}", **options), open_dataset(adata))
    with pytest.raises(sd.InputError, match=r"403 Forbidden.*misspelt"):
        open_dataset("s3://bucket/typo.h5ad", **options)
    with pytest.raises(sd.InputError, match=r"Cannot list.*403"):
        sd.ingest(w.cells(seed=1), "s3://bucket/store.zarr", **options)
    w.assert_same(open_dataset("s3://bucket/store.zarr", **options), open_dataset(adata))
    with pytest.raises(sd.InputError) as raised:
        open_dataset("s3://KEY:SECRET@bucket/a.h5ad", **options)
    assert "SECRET" not in str(raised.value)
