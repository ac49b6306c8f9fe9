"""Errors and power of `design=` on real donors. Prints the tables of docs/formulas.md.

python -m benchmarks.formulas planted|silent|shuffled|kang [--seeds N] [--only TEXT]
"""

import itertools

import numpy as np
import pandas as pd
import scipy.sparse as sp
from formulaic import model_matrix
from scipy import stats
from statsmodels.nonparametric.smoothers_lowess import lowess

from benchmarks import scenarios
from benchmarks.cohorts import STUDIES, cohort
from benchmarks.designs import in_gene_order, main, score_calls
from sigemd_dask.methods.counts.limma import fit_scaled_f
from sigemd_dask.methods.counts.tmm import effective_library_sizes
from sigemd_dask.simulation.cells import thin_counts

# The term, our formula, limma's, and for each cell the log2 factor of a changed gene.
QUESTIONS = {
    "interaction": ("genotype:drug", "~ genotype * drug", "~ donor + drug + genotype:drug", "genotype * drug"),
    "trend": ("age", "~ age", "~ age", "1.5 * (age - age.min()) / (age.max() - age.min())"),
    "three groups": ("C(stage)", "~ C(stage)", "~ C(stage)", "stage == 2"),
}


def annotated(study, seed):
    """Donors get an age, a genotype and a stage at random, and a random half of each one's cells gets the drug."""
    adata, rng = cohort(*STUDIES[study][seed % len(STUDIES[study])]).copy(), np.random.default_rng(seed)
    donor = pd.factorize(adata.obs["donor"])[0]
    ages = adata.obs.groupby(donor)["age"].first() if "age" in adata.obs else rng.integers(20, 80, donor.max() + 1)
    rank = rng.permutation(donor.max() + 1)[donor]
    adata.obs = adata.obs.assign(
        donor=adata.obs["donor"].astype(str),
        age=rng.permutation(ages)[donor],
        genotype=rank % 2,
        stage=rank % 3,
        drug=rng.integers(2, size=adata.n_obs),
    )
    return adata


def plant(adata, rng, log2_factors):
    """Thin a tenth of the genes so that half rise by these factors, and half fall. Returns their flags."""
    changed, logs = rng.random(adata.n_vars) < scenarios.PLANTED_SHARE, np.asarray(log2_factors, float)
    logs = np.where(rng.random(changed.sum()) < 0.5, logs[:, None], -logs[:, None])
    counts = adata.X.toarray()
    counts[:, changed] = rng.binomial(counts[:, changed].astype(int), 2 ** (logs - logs.max(0)))
    adata.X = sp.csr_matrix(counts)
    return changed


def limma_calls(adata, formula, units, tested):
    """limma-voom on filtered pseudobulk sums, with a moderated F-test of the last `tested` columns."""
    groups = adata.obs.groupby(units, as_index=False)
    large = groups.size()["size"].to_numpy() >= 10
    counts = (sp.csr_array((np.ones(adata.n_obs), (groups.ngroup(), np.arange(adata.n_obs)))) @ adata.X).toarray()[
        large
    ]
    x = model_matrix(formula, groups.first()[large]).to_numpy(float)
    # edgeR's filterByExpr, where the largest leverage tells the size of the smallest group.
    totals, fewest = counts.sum(1, keepdims=True), 1 / np.diag(x @ np.linalg.pinv(x)).max()
    enough = (counts / totals >= 10 / np.median(totals)).sum(0) >= min(fewest, 10 + 0.7 * (fewest - 10)) - 1e-9
    kept = enough & (counts.sum(0) >= 15)
    log_millions = np.log2((effective_library_sizes(sp.csr_array(counts[:, kept].T))[:, None] + 1) / 1e6)
    y, degrees = np.log2(counts[:, kept] + 0.5) - log_millions, len(x) - x.shape[1]
    fitted, means = x @ np.linalg.lstsq(x, y)[0], y.mean(0) + log_millions.mean()
    trend = lowess((((y - fitted) ** 2).sum(0) / degrees) ** 0.25, means, 0.5, delta=0.01 * np.ptp(means))
    weights = np.interp(fitted + log_millions, *trend.T) ** -4
    covariance = np.linalg.inv((weights.T[:, None] * x.T) @ x)
    effects = np.einsum("gij,gj->gi", covariance, (weights * y).T @ x)
    variances = (weights * (y - x @ effects.T) ** 2).sum(0) / degrees
    prior, prior_degrees = np.minimum(fit_scaled_f(variances, degrees), 1e6)
    own, precision = effects[:, -tested:], np.linalg.inv(covariance[:, -tested:, -tested:])
    f = np.einsum("gi,gij,gj->g", own, precision, own) / tested
    f *= (degrees + prior_degrees) / (degrees * variances + prior_degrees * prior)
    called = np.zeros(adata.n_vars, bool)
    called[kept] = stats.false_discovery_control(stats.f.sf(f, tested, degrees + prior_degrees)) <= 0.05
    return called


def planted(arguments):
    for (name, (term, ours, theirs, change)), study in itertools.product(QUESTIONS.items(), STUDIES):
        if arguments.only in f"{name} {study}":
            found = []
            for seed in range(arguments.seeds or 12):
                adata, rng = annotated(study, seed), np.random.default_rng([seed, 1])
                for main_effect in ("genotype", "drug") if name == "interaction" else ():
                    plant(adata, rng, adata.obs[main_effect])
                changed = plant(adata, rng, adata.obs.eval(change))
                called = in_gene_order(adata, term, design=ours, reference=None)["significant"].to_numpy()
                units = ["donor", "drug"] if name == "interaction" else ["donor"]
                by_limma = limma_calls(adata, theirs, units, 2 if name == "three groups" else 1)
                found.append([score_calls(called, changed), score_calls(by_limma, changed)])
            (true, fdr), (limma_true, limma_fdr) = np.mean(found, 0)
            yield {
                **{"term": name, "study": study, "true": true, "FDR": fdr, "limma true": limma_true},
                **{"limma FDR": limma_fdr, "met": true >= 0.9 * limma_true and fdr <= 0.07},
            }


def silent(arguments):
    """A tenth of the genes rise thirtyfold with the drug in both genotypes, and are a hundred times lower in one."""
    term, ours, theirs, _ = QUESTIONS["interaction"]
    for study in filter(lambda name: arguments.only in name, STUDIES):
        found = []
        for seed in range(arguments.seeds or 12):
            adata, rng = annotated(study, seed), np.random.default_rng([seed, 1])
            lowered = rng.random(adata.n_vars) < scenarios.PLANTED_SHARE
            kept = np.where(adata.obs["genotype"], 1, 0.01) * np.where(adata.obs["drug"], 1, 1 / 30)
            adata.X = thin_counts(adata.X, np.ones(adata.n_obs, bool), kept, rng, lowered)
            table = in_gene_order(adata, term, design=ours, reference=None)[lowered]
            by_limma = limma_calls(adata, theirs, ["donor", "drug"], 1)[lowered]
            found.append([len(table), table["significant"].sum(), (table["pvalue"] < 0.01).mean(), by_limma.sum()])
        genes, calls, small, limma = np.mean(found, 0)
        yield {
            **{"study": study, "genes": genes, "called": calls, "p under 0.01": small},
            **{"limma called": limma, "met": calls <= limma},
        }


def shuffled(arguments):
    for study in filter(lambda name: arguments.only in name, STUDIES):
        cohorts = (annotated(study, seed) for seed in range(arguments.seeds or 100))
        calls = [in_gene_order(adata, "age", design="~ age", reference=None)["significant"].any() for adata in cohorts]
        yield {"study": study, "any call": np.mean(calls), "met": np.mean(calls) <= 0.08}


def kang(arguments):
    """How much more the monocytes respond to interferon than the T cells."""
    adata = scenarios.load("kang2018_ifnb_8donors", "cell_type_predicted in ['CD14+ Monocytes', 'CD4 T cells']")
    term, design = "condition:cell_type_predicted", "~ condition * cell_type_predicted"
    table = in_gene_order(adata, term, design=design, reference="CD4 T cells")
    for gene, row in table.loc[["CCL8", "CXCL10"]].iterrows():
        figures = row[["log2fc", "log2fc_lower", "log2fc_upper", "pvalue", "padj"]]
        yield {"gene": gene, **figures, "met": row["significant"] and row["change"] == "up"}


if __name__ == "__main__":
    main((planted, silent, shuffled, kang), __doc__)
