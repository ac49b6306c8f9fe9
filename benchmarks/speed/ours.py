"""The package's features through the API. Each task times what it does under `clock`, and returns further facts."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import sigemd_dask as sd
from benchmarks import scenarios
from benchmarks.speed.inputs import every
from benchmarks.speed.peers import in_memory
from sigemd_dask.engine.passes import Engine
from sigemd_dask.ingestion.opening import open_dataset

NETWORK = scenarios.DATA / "networks" / "biogrid_human_4.4.232.tsv.gz"


def decode(clock, store):
    """Read every block of the store on all cores, and do nothing with it."""
    dataset = open_dataset(store)
    blocks = Engine(dataset, 1).blocks
    with clock, ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(lambda genes: len(dataset.read(genes).cells), blocks))


def run(clock, source, groupby, one_gene_in=None, sample=None, **options):
    is_gene_by_gene = options.get("method") in (None, "wilcoxon", "d3e") and "impute" not in options
    if is_gene_by_gene and str(source).endswith(".zarr"):
        # A few genes load the kernels, as the peers do before they are timed. Other runs would read all genes for it.
        sd.run(source, groupby, sample=sample, **options, genes=every(500, open_dataset(source).n_genes))
    if one_gene_in:
        options["genes"] = every(one_gene_in, open_dataset(source).n_genes)
    with clock:
        result = sd.run(source, groupby, sample=sample, **options)
    if "permutations" in options:
        table = result.table.query("group == group.iloc[0]")
        return {"draws": options["permutations"] * int((table["pct_group"] + table["pct_reference"] > 0).sum())}
    return {"rows": len(result.table)}


def run_in_memory(clock, file, groupby):
    """From the log-normalised CSR matrix, which is loaded beforehand."""
    run(clock, in_memory(file).adata, groupby)


def run_cohort(clock, store):
    """Cells fall at random into 1,000 donors and 100 types, which are as uneven as an atlas's."""
    names, rng = open_dataset(store).obs.names, np.random.default_rng(0)
    donor, kind = rng.integers(1000, size=len(names)), rng.choice(100, len(names), p=rng.dirichlet([0.5] * 100))
    obs = pd.DataFrame({"arm": donor % 2, "person": donor, "kind": kind}, names)
    run(clock, store, "arm", sample="person", within="kind", obs=obs)


def impute_as_published(clock, file):
    """On one core, as R ran."""
    import anndata as ad
    import dask

    adata = ad.read_h5ad(file)
    with dask.config.set(scheduler="sync"), clock:
        table = sd.run(adata, "condition", method="sigemd-2018", reference="ES", impute=True).table
    genes = table.loc[table["zeros"] == "imputed", "gene"]
    zeros = adata.n_obs * len(genes) - adata[:, genes].X.nnz
    return {"microseconds": clock.seconds / zeros * 1e6, "note": f"{zeros:,} zeros"}


def ingest(clock, source, **options):
    with clock:
        written = sd.ingest(source, "store.zarr", **options)
    size = sum(path.stat().st_size for path in Path(written).rglob("*") if path.is_file())
    return {"bytes": size / written.entries}


def simulate(clock, _, cells):
    with clock:
        sd.simulate("cells.zarr", cells=cells // 2, genes=2000)


def load(clock, saved):
    with clock:
        rows = len(sd.load(saved).table)
    return {"note": f"{rows:,} rows"}


def _loaded(saved):
    result = sd.load(saved)
    result.table  # noqa: B018
    return result


def save(clock, saved):
    """With counting the histograms, from the store."""
    result = _loaded(saved)
    with clock:
        result.save("result.sigemd")
    return _size("result.sigemd")


def _size(file):
    return {"note": f"{Path(file).stat().st_size / 1e6:.0f} MB"}


def export(clock, saved, ending):
    result = _loaded(saved)
    with clock:
        result.export(f"table.{ending}")
    return _size(f"table.{ending}")


def markers(clock, saved):
    result = _loaded(saved)
    with clock:
        result.markers(20)


def vote(clock, saved):
    result = _loaded(saved)
    with clock:
        result.with_network(NETWORK).table  # noqa: B018


def plot(clock, saved, kind):
    _draw(clock, _loaded(saved), kind)


def run_and_plot(clock, source, groupby, kind, **options):
    """Only the plot is timed."""
    _draw(clock, sd.run(source, groupby, **options, genes=every(100, open_dataset(source).n_genes)), kind)


def _draw(clock, result, kind):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    if kind == "neighbors":
        result = result.with_network(NETWORK)
        top = result.table.loc[result.table["neighbors"].idxmax()]
    else:
        top = result.table.iloc[0]
    one_group, one_gene = [top["group"]], [top["gene"]]
    arguments = {"volcano": one_group, "emd_shift": one_group, "heatmap": [], "pvalues": []}.get(kind, one_gene)
    with clock:
        np.ravel(getattr(sd.plots, kind)(result, *arguments))[0].figure.canvas.draw()


def report(clock, saved):
    """From a result that was saved with its histograms."""
    sd.load(saved).save("result.sigemd")
    with clock:
        sd.load("result.sigemd").report("result.html")
    return _size("result.html")


def browse(clock, saved):
    """Open the report in Chromium. The note gives the slowest of what a reader then does."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        raise ModuleNotFoundError("No chromium on the PATH", name="chromium")
    clock.once = True
    sd.load(saved).report("result.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        with clock:
            page.goto(Path("result.html").resolve().as_uri())
            page.wait_for_selector("body[data-ready]")
        steps = {
            "choosing a comparison": lambda: page.select_option("#comparison", "3"),
            "sorting it": lambda: page.click("#genes #sort-log2fc"),
            "choosing all rows": lambda: page.select_option("#comparison", "-1"),
            "sorting all rows": lambda: page.click("#genes #sort-emd"),
            "searching": lambda: page.fill("#search", "RPL"),
            "opening a gene": lambda: page.click("#genes tbody tr:nth-child(2)"),
        }
        seconds = {}
        for step, act in steps.items():
            start = time.perf_counter()
            act()
            page.wait_for_selector("body[aria-busy=false]")
            page.evaluate("new Promise(requestAnimationFrame)")
            seconds[step] = time.perf_counter() - start
    return {"note": f"then at most {max(seconds.values()):.2f} s, for {max(seconds, key=seconds.get)}"}
