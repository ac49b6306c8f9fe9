"""Errors and power of the test between samples. Prints the tables of docs/samples.md.

python -m benchmarks.designs splits|planted|simulated [--seeds N] [--only TEXT]
"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd
import scipy.sparse as sp

import sigemd_dask as sd
from benchmarks import scenarios
from benchmarks.donors import donors

CELL_TYPES = ("CD4 T cells", "CD14+ Monocytes", "B cells")
UNEQUAL = (10, 1000)
SHAPES = {
    **{f"{n} against {n}": {"a": n, "b": n, "cells": (30, 300)} for n in (3, 5, 10)},
    "50 against 50": {"a": 50, "b": 50, "cells": (10, 100)},
    **{f"{n} pairs": {"a": 0, "b": 0, "pairs": n, "cells": (30, 300)} for n in (3, 5, 10)},
    "50 pairs": {"a": 0, "b": 0, "pairs": 50, "cells": (10, 100)},
    "4 pairs, and 3 against 2": {"a": 3, "b": 2, "pairs": 4, "cells": (30, 300)},
    "20 pairs, and 0 against 20": {"a": 0, "b": 20, "pairs": 20, "cells": (20, 100)},
    "3 against 30": {"a": 3, "b": 30, "cells": (20, 200)},
    "4 against 30, the 4 vary thrice as much": {"a": 4, "b": 30, "cells": (20, 200), "spread": 0.12, "spread_of_a": 3},
    "3 against 3, 10 to 1,000 cells": {"a": 3, "b": 3, "cells": UNEQUAL},
    "5 against 5, 10 to 1,000 cells": {"a": 5, "b": 5, "cells": UNEQUAL},
    "5 against 5, 10 to 20 cells": {"a": 5, "b": 5, "cells": (10, 20)},
    "5 against 5, rare genes": {"a": 5, "b": 5, "cells": (10, 300), "mean": 0.03},
    "5 against 5, identical donors": {"a": 5, "b": 5, "cells": (30, 300), "spread": 0},
    "5 against 5, very unlike donors": {"a": 5, "b": 5, "cells": (30, 300), "spread": 0.5},
    "5 against 5, depths tenfold apart": {"a": 5, "b": 5, "cells": (30, 300), "depth_spread": 0.8},
    "10 against 10, one side a third as deep": {"a": 10, "b": 10, "cells": (30, 300), "depth_of_a": 1 / 3},
    "3 against 15, the 3 a third as deep": {"a": 3, "b": 15, "cells": (30, 300), "depth_of_a": 1 / 3},
    "3 against 15, the 3 thrice as deep": {"a": 3, "b": 15, "cells": (30, 300), "depth_of_a": 3},
    "9 against 9 in 3 uneven batches": {"a": 9, "b": 9, "cells": (30, 300), "batches": 3},
    "30 against 30 with a tenth of the cells": {"a": 30, "b": 30, "cells": (10, 20), "cells_of_a": 10},
    "500 against 500": {"a": 500, "b": 500, "cells": (10, 15)},
}


def in_gene_order(adata, **options):
    """The table in the order of the input's genes."""
    table = sd.run(adata, "side", reference="b", sample="donor", **options).table
    return table.set_index("gene").loc[adata.var_names]


def true_and_false(adata, **options):
    called, changed = in_gene_order(adata, **options)["significant"], adata.var["changed"]
    return (called & changed).sum(), (called & ~changed).sum()


def donor_splits(cell_type):
    adata = scenarios.load("kang2018_ctrl_8donors", f"cell_type == {cell_type!r}")
    first, *others = sorted(set(adata.obs["donor"]))
    for chosen in itertools.combinations(others, 3):
        adata.obs["side"] = np.where(adata.obs["donor"].isin([first, *chosen]), "a", "b")
        yield adata.copy()


def plant_shape(adata, rng):
    """In a tenth of the genes, half of side "a"'s cells pass their counts to the other half of their donor's."""
    adata.var["changed"] = changed = rng.random(adata.n_vars) < scenarios.PLANTED_SHARE
    counts = adata.X.toarray()
    for donor in set(adata.obs["donor"][adata.obs["side"] == "a"]):
        for gene in np.flatnonzero(changed):
            cells = rng.permutation(np.flatnonzero(adata.obs["donor"] == donor))
            givers, takers = cells[: len(cells) // 2 * 2].reshape(2, -1)
            counts[takers, gene] += counts[givers, gene]
            counts[givers, gene] = 0
    adata.X = sp.csr_matrix(counts)
    return adata


def splits(arguments):
    for cell_type in CELL_TYPES:
        calls = [in_gene_order(adata)["significant"].sum() for adata in donor_splits(cell_type)]
        yield {"cells": cell_type, "mean calls": np.mean(calls), "most": max(calls), "met": np.mean(calls) <= 1}


def planted(arguments):
    changes = (("halved", scenarios.plant, 0.95), ("shape", plant_shape, 3))
    for (change, plant, target), cell_type in itertools.product(changes, CELL_TYPES):
        if arguments.only in f"{change} {cell_type}":
            found = []
            for seed, adata in enumerate(list(donor_splits(cell_type))[:: 35 // arguments.seeds][: arguments.seeds]):
                plant(adata, np.random.default_rng(seed))
                found.append([*true_and_false(adata), *true_and_false(adata, method="limma")])
            means = dict(zip(["true", "false", "limma true", "limma false"], np.mean(found, 0), strict=True))
            yield {"change": change, "cells": cell_type, **means, "met": means["true"] >= target * means["limma true"]}


def simulated(arguments):
    for name, shape in SHAPES.items():
        if arguments.only in name:
            null, false_shares, power = [], [], []
            for seed in range(arguments.seeds):
                adata = donors(**shape, genes=1000, changed=100, seed=seed)
                table, changed = (
                    in_gene_order(adata, batch="batch" if "batches" in shape else None),
                    adata.var["changed"],
                )
                null.append(table["pvalue"][~changed])
                false_shares.append(table["significant"][~changed].sum() / max(1, table["significant"].sum()))
                power.append(table["significant"][changed].mean())
            rates = {f"p < {level:g}": np.mean(np.concatenate(null) < level) for level in (0.05, 0.01, 0.001)}
            fdr = np.mean(false_shares)
            yield {"design": name, **rates, "FDR": fdr, "power": np.mean(power), "met": fdr <= 0.07}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    tables = {table.__name__: table for table in (splits, planted, simulated)}
    parser.add_argument("table", choices=tables)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    rows = pd.DataFrame(tables[arguments.table](arguments))
    print(rows.to_string(index=False, float_format="{:.3g}".format))
    raise SystemExit(not rows["met"].all())


if __name__ == "__main__":
    main()
