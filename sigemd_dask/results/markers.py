"""Each group's genes, ranked by how surely they are higher in it."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd

from sigemd_dask.errors import InputError, require_integer
from sigemd_dask.results.record import Record

BOUND = "log2fc_lower"
BEYOND_ANY_CHANGE = 1e6  # in log2


def markers(result: Record, n: int, exceptions: int) -> pd.DataFrame:
    require_integer("n", n, 1)
    tops = [rows[rows["log2fc"] > 0].head(n) for rows in ranked_by_bound(result, exceptions)]
    table = pd.concat(tops, ignore_index=True)
    first = [name for name in ("within", "group", "gene") if name in table]
    return table[[*first, *table.columns.drop(first)]]


def ranked_by_bound(result: Record, exceptions: int = 0) -> Iterator[pd.DataFrame]:
    """For each group in each level, a row for each gene, from the highest lower bound of the fold change."""
    require_integer("exceptions", exceptions, 0)
    labels = [name for name in ("within", "group") if name in result.comparisons]
    references = int(result.comparisons.groupby(labels).size().max())
    if exceptions >= references:
        raise InputError(
            f"exceptions must be under the number of references that a group is compared with, which is {references:,}."
            + " Only a run with pairwise=True has several." * (references == 1)
        )
    # A group's comparisons follow one another, but may lie in several pieces of a table on disk.
    pieces = (piece for frame in result.frames() for piece in frame.groupby(labels, sort=False, observed=True))
    for _, own in groupby(pieces, itemgetter(0)):
        rows = pd.concat(map(itemgetter(1), own), ignore_index=True)
        if BOUND not in rows:
            raise InputError(
                f"Markers are ranked by {BOUND}, which results of 'sigemd-2018' and of release 0.1 lack. "
                "Run the test again with the default method."
            )
        if references > 1:
            rows = _against_closest(rows, exceptions)
        yield rows.sort_values([BOUND, "gene"], ascending=[False, True], kind="stable")


def _against_closest(rows: pd.DataFrame, exceptions: int) -> pd.DataFrame:
    """Of each gene's rows, that against the other group which is surely closest, after passing over `exceptions`."""
    gene = _gene_numbers(rows)
    n_genes = gene.max() + 1
    if np.ptp(np.bincount(gene)):
        raise InputError("result.table was filtered in place. Run or load the result again, and edit a copy.")
    lacks = rows["pct_reference"].to_numpy() == 0
    in_order = np.lexsort((_remoteness(rows, lacks), gene)).reshape(n_genes, -1)
    # Groups that lack the gene are all equally far, so the first stands for them.
    place = np.minimum(min(exceptions, in_order.shape[1] - 1), np.count_nonzero(~lacks[in_order], 1))
    is_called_up = (rows["significant"] & (rows["log2fc"] > 0)).to_numpy()
    return rows.iloc[in_order[np.arange(n_genes), place]].assign(higher_than=is_called_up[in_order].sum(1))


def _remoteness(rows: pd.DataFrame, lacks: np.ndarray) -> np.ndarray:
    """First the references in which a gene is at least as high, then the others by the most that its change can be.

    The least estimate, like the weakest bound, mostly belongs to a group with too few cells to show a sparse gene. A
    reference that lacks the gene sets no upper limit. These come last, from the one that shows the change most surely.
    """
    log2fc, lower, upper = (rows[name].to_numpy(np.float64) for name in ("log2fc", BOUND, "log2fc_upper"))
    return np.where(
        lacks, BEYOND_ANY_CHANGE - lower, np.where(log2fc > 0, upper.clip(max=BEYOND_ANY_CHANGE / 2), log2fc)
    )


def _gene_numbers(rows: pd.DataFrame) -> np.ndarray:
    """Genes of one name are told apart by their detection in the group, which all of its comparisons share."""
    gene, names = pd.factorize(rows["gene"])
    reference, references = pd.factorize(rows["reference"])
    if len(rows) == len(names) * len(references):
        return gene
    copy = rows["pct_group"].groupby([reference, gene]).rank("first").to_numpy(np.int64)
    return pd.factorize(gene + len(names) * copy)[0]
