"""Saving, plotting and reporting a result of 20 groups and 20,000 genes, and using the report in Chromium.

    python -m benchmarks.report FOLDER    # the first call computes the result there, and later ones time it

The cells are drawn at random: 4,000 of them, in which each group has its own profile.
"""

import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright
from scipy import sparse

import sigemd_dask as sd

GROUPS, CELLS_EACH, GENES = 20, 200, 20_000


def prepare(folder):
    random = np.random.default_rng(0)
    profiles = random.lognormal(-2.5, 1.5, GENES) * random.lognormal(0, 0.4, (GROUPS, GENES))
    counts = sparse.vstack([sparse.csr_matrix(random.poisson(means, (CELLS_EACH, GENES))) for means in profiles])
    obs = pd.DataFrame({"group": np.repeat([f"group {number}" for number in range(GROUPS)], CELLS_EACH)}).rename(str)
    var = pd.DataFrame(index=[f"gene{number}" for number in range(GENES)])
    sd.run(sd.ingest(ad.AnnData(counts, obs, var), folder / "cells.zarr"), "group").save(
        folder / "bare.sigemd", histograms=0
    )


@contextmanager
def timed(step):
    start = time.perf_counter()
    yield
    print(f"{step:<48}{time.perf_counter() - start:6.2f} s")


def time_python(folder):
    plt.switch_backend("agg")
    with timed("load, with the table"):
        result = sd.load(folder / "bare.sigemd")
        result.table  # noqa: B018
    with timed("plot a gene, read from the store"):
        sd.plots.gene(result, "gene1")[0].figure.canvas.draw()
    with timed("volcano"):
        sd.plots.volcano(result, "group 0").figure.canvas.draw()
    with timed("save, counting the histograms"):
        result.save(folder / "result.sigemd", overwrite=True)
    with timed("write the report from the saved result"):
        sd.load(folder / "result.sigemd").report(folder / "result.html", overwrite=True)
    sizes = {suffix: (folder / f"result.{suffix}").stat().st_size / 1e6 for suffix in ("sigemd", "html")}
    print(f"{len(result.distributions.held):,} genes' histograms; sizes in MB: {sizes}")


def time_page(folder):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        with timed("open the report"):
            page.goto((folder / "result.html").as_uri())
            page.wait_for_selector("body[data-ready]")
        steps = {
            "choose a comparison": lambda: page.select_option("#comparison", "3"),
            "sort it": lambda: page.click("#genes th:has-text('shift')"),
            "choose all 400,000 rows": lambda: page.select_option("#comparison", "-1"),
            "sort them": lambda: page.click("#genes th:has-text('EMD')"),
            "search them": lambda: page.fill("#search", "gene123"),
            "open a gene": lambda: page.click("#genes tbody tr:nth-child(2)"),
        }
        for step, act in steps.items():
            with timed(step):
                act()
                page.evaluate("new Promise(requestAnimationFrame)")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    if (folder / "bare.sigemd").exists():
        time_python(folder)
        time_page(folder)
    else:
        prepare(folder)
        print("Computed the result. Run this again to time it.")
