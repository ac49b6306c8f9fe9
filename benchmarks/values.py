"""False and true calls when counts arrive in an inexact form, beside those of the counts themselves.

    python -m benchmarks.values [--seeds 2] [--only TEXT]

Prints the table of docs/values.md. Mixed cell types are split at random, and one side keeps half of its counts.
"""

import argparse
import warnings

import numpy as np
import scipy.sparse as sp

import sigemd_dask as sd
from benchmarks import scenarios as s

DATA_SETS = {"pbmc3k": s.pbmc, "Kang": lambda: s.load("kang2018_ctrl_8donors")}
SAMPLES_PER_SIDE = 6


def with_values(matrix, values):
    changed = sp.csr_matrix((values, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)
    changed.eliminate_zeros()
    return changed


def totals(matrix):
    """Each entry's cell's total."""
    return np.repeat(np.asarray(matrix.sum(1, dtype=np.float64)).ravel(), np.diff(matrix.indptr))


def logged(matrix):
    return with_values(matrix, np.log1p(matrix.data / totals(matrix) * 1e4).astype(np.float32))


def rounded_logarithms(decimals):
    return lambda counts, rng: with_values(counts, logged(counts).data.round(decimals))


def half_precision(counts, rng):
    return with_values(counts, logged(counts).data.astype(np.float16).astype(np.float32))


def less_ambient(share):
    """As SoupX does: a share of each cell's total is taken away, spread over the genes as in the average cell."""

    def form(counts, rng):
        profile = np.asarray(counts.sum(0)).ravel() / counts.sum()
        return with_values(counts, (counts.data - share * totals(counts) * profile[counts.indices]).clip(0))

    return form


def split(share, parts):
    """In a share of the entries, one molecule is shared with other genes."""

    def form(counts, rng):
        lost = rng.integers(1, parts, counts.nnz) / parts
        return with_values(counts, counts.data - lost * (rng.random(counts.nnz) < share))

    return form


def scaled_down(by):
    """By a factor from 0.5 to 1, drawn for each entry, gene or cell."""

    def form(counts, rng):
        cells = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
        draws = {"entry": np.arange(counts.nnz), "gene": counts.indices, "cell": cells}[by]
        return with_values(counts, counts.data * rng.uniform(0.5, 1, draws.max() + 1)[draws])

    return form


def per_million_by_length(counts, rng):
    """TPM, although a count of molecules does not depend on the gene's length."""
    per_base = with_values(counts, counts.data / rng.lognormal(0.6, 0.7, counts.shape[1])[counts.indices])
    return with_values(per_base, per_base.data / totals(per_base) * 1e6)


def noisy_tpm(deviation):
    """Each entry is first multiplied by log-normal noise, as by uneven amplification."""
    return lambda x, rng: per_million_by_length(with_values(x, x.data * rng.lognormal(0, deviation, x.nnz)), rng)


def then_logged(form):
    return lambda counts, rng: logged(form(counts, rng))


# Each form's declared scale, and how it is made from counts.
FORMS = {
    "logarithms to 5 decimals": (None, rounded_logarithms(5)),
    "logarithms to 3 decimals": (None, rounded_logarithms(3)),
    "logarithms to 2 decimals": (None, rounded_logarithms(2)),
    "logarithms in half precision": (None, half_precision),
    "logarithms taken twice": (None, lambda counts, rng: logged(counts).log1p()),
    "counts per million, rounded": (None, lambda x, rng: with_values(x, np.rint(x.data / totals(x) * 1e6))),
    "TPM": (None, per_million_by_length),
    "TPM, scaled down by entry": (None, lambda x, rng: per_million_by_length(scaled_down("entry")(x, rng), rng)),
    "all counts divided by 3": ("counts", lambda counts, rng: counts / 3),
    "halves in 1% of entries": ("counts", split(0.01, 2)),
    "thirds in 10% of entries": ("counts", split(0.1, 3)),
    "thirds in 10% of entries, logged": (None, then_logged(split(0.1, 3))),
    "less 5% ambient RNA": ("counts", less_ambient(0.05)),
    "less 5% ambient RNA, logged": (None, then_logged(less_ambient(0.05))),
    "less 15% ambient RNA": ("counts", less_ambient(0.15)),
    "scaled down by entry": ("counts", scaled_down("entry")),
    "scaled down by entry, logged": (None, then_logged(scaled_down("entry"))),
    "scaled down by gene": ("counts", scaled_down("gene")),
    "scaled down by gene, logged": (None, then_logged(scaled_down("gene"))),
    "scaled down by cell": ("counts", scaled_down("cell")),
}
# Too noisy for the counts to come back. These cost power, and must still give no false calls.
NOISY_FORMS = {f"TPM with noise of {deviation}": (None, noisy_tpm(deviation)) for deviation in (0.5, 1)}


def depth_null(cells, rng, planted):
    """Samples are random sets of a side's cells."""
    adata = s.split(cells, rng)
    adata = s.thin(s.plant(adata, rng) if planted else adata, rng, 0.5)
    adata.obs["replicate"] = adata.obs["side"] + rng.integers(SAMPLES_PER_SIDE, size=adata.n_obs).astype(str)
    adata.X = sp.csr_matrix(adata.X, dtype=np.float32)
    adata.X.eliminate_zeros()
    return adata


def calls(adata, form, rng):
    """The true and the false calls: by cell, and by sample."""
    scale, make = form
    adata = adata.copy()
    adata.X = make(adata.X, rng)
    found = []
    for sample in (None, "replicate"):
        table = sd.run(adata, "side", reference="b", sample=sample, scale=scale).table
        changed = adata.var["changed"][table.loc[table["significant"], "gene"]]
        found.append((changed.sum(), (~changed).sum()))
    return np.array(found)


def measure(cells, forms, seeds):
    """For each form: the most false calls in a null, and the true calls of all planted runs, by cell and sample."""
    false, true = ({name: np.zeros(2, int) for name in forms} for _ in range(2))
    for seed in range(seeds):
        null, planted = (depth_null(cells(), np.random.default_rng(seed), planted) for planted in (False, True))
        for name, form in forms.items():
            rng = np.random.default_rng([seed, 1])
            false[name] = np.maximum(false[name], calls(null, form, rng)[:, 1])
            true[name] += calls(planted, form, rng)[:, 0]
    return false, true


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--only", default="", help="only the forms whose name holds this")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    forms = {"the counts": (None, lambda counts, rng: counts)}
    forms |= {name: form for name, form in (FORMS | NOISY_FORMS).items() if arguments.only in name}
    measured = [measure(cells, forms, arguments.seeds) for cells in DATA_SETS.values()]
    print("| form |" + "".join(f" {name}: false | {name}: true |" for name in DATA_SETS))
    print("|---|" + "--:|" * 2 * len(DATA_SETS))
    for name in forms:
        cells = []
        for false, true in measured:
            shares = true[name] / true["the counts"]
            cells += [" / ".join(map(str, false[name])), " / ".join(f"{share:.0%}" for share in shares)]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
