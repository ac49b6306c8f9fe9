"""Simulate a small data set, test it, and show what was found. Nothing is downloaded or written."""

import argparse

CELLS, GENES, SHOWN_GENES = 200, 2000, 10
SHOWN_COLUMNS = {"emd": "{:.2f}", "shift": "{:+.2f}", "log2fc": "{:+.2f}", "padj": "{:.1e}"}
MEANINGS = {
    "DU": "one mode, moved",
    "DP": "two modes, in other proportions",
    "DM": "a second mode appears",
    "DB": "one mode splits in two",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="of the simulation (default: 0)")


def execute(arguments: argparse.Namespace) -> None:
    from sigemd_dask.cpus import thread_count
    from sigemd_dask.kernels.runtime.ahead import KernelList, compile_ahead

    compile_ahead(thread_count(), KernelList.CELLS.path)  # before the other imports, which take a second
    from sigemd_dask.api import plan
    from sigemd_dask.simulation.simulator import simulate

    cells = simulate(cells=CELLS, genes=GENES, seed=arguments.seed)
    planted = int(cells.var["changed"].sum())
    print(f"Simulated {CELLS} control and {CELLS} treated cells. Of {GENES:,} genes, {planted} truly differ.")
    print("Testing them.\n", flush=True)
    with plan(cells, "condition", reference="control") as planned:
        result = planned.compute()
    table = result.table.join(cells.var[["category", "changed"]], on="gene")
    top = table.head(SHOWN_GENES)[["gene", *SHOWN_COLUMNS, "category"]]
    print(top.to_string(index=False, formatters={name: form.format for name, form in SHOWN_COLUMNS.items()}))

    called = table[table["significant"]]
    true = int(called["changed"].sum())
    print(
        f"\nAt FDR {result.options['fdr']:g}: {true} of the {planted} planted genes found, {len(called) - true} false."
    )
    for category, meaning in MEANINGS.items():
        found = table.loc[table["category"] == category, "significant"]
        print(f"  {category} ({meaning}): {found.sum()} of {len(found)}")
    sparse_median = table.loc[table["changed"] & ~table["significant"], "pct_group"].median()
    print(f"Dropout is as heavy as in real data: the median missed gene is detected in {sparse_median:.0%} of cells.")
    print("\nOn your own data: sigemd run cells.h5ad --groupby condition --out result.csv")
