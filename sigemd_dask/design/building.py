"""From columns of labels to a Design: choose the cells, and then list the comparisons."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from sigemd_dask.design.batches import check_batches
from sigemd_dask.design.cells import UsedCells, refuse_pseudobulk
from sigemd_dask.design.comparisons import (
    FEWEST_CELLS,
    FEWEST_CELLS_IN_SAMPLE,
    Comparison,
    Design,
    Row,
    refuse_if_nothing_is_left,
)
from sigemd_dask.design.groups import codes_of, merged, name_of_the_rest, reference_codes
from sigemd_dask.errors import InputError, examples
from sigemd_dask.io.cells.labels import Factor, encode, holds_numbers, is_missing, look_alike_note
from sigemd_dask.limits import COMPARISONS, LABEL_COMBINATIONS

CUT_INTO_BINS = (
    'If a column holds measurements and not labels, test its trend with a formula, as in design="~ age", or first cut '
    "it into a few bins, as pandas.qcut does."
)
MOST_NUMBERS_AS_LABELS = 10


def make_design(
    groupby: pd.Series,
    *,
    selected: np.ndarray,
    empty: np.ndarray,
    reference: Sequence[str] | None = None,
    groups: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    pairwise: bool = False,
    within: pd.Series | None = None,
    batch: pd.Series | None = None,
    sample: pd.Series | None = None,
    min_cells: int = FEWEST_CELLS_IN_SAMPLE,
) -> Design:
    """`selected` and `empty` flag cells. The other arguments are those of `plan`, with columns in place of names."""
    for option, column in (("within", within), ("batch", batch), ("sample", sample)):
        if column is not None and column.name == groupby.name:
            raise InputError(f"{option} and groupby both name {groupby.name!r}; give {option} another column.")
    labelled = encode(groupby)
    single_level = Factor.uniform(len(groupby))
    level = single_level if within is None else encode(within)
    batches = single_level if batch is None else encode(batch)
    samples = None if sample is None else encode(sample)

    # Leave out the cells that cannot be used.
    excluded = codes_of([text for text in exclude if not is_missing(text)], labelled, "exclude", groupby.name)
    used, notes = UsedCells(selected & ~np.isin(labelled.codes, excluded) if len(excluded) else selected), []
    for column, factor in ((groupby, labelled), (within, level), (batch, batches), (sample, samples)):
        if column is not None and factor is not None:
            used.leave_out_unlabelled(column, factor)
            notes += look_alike_note(factor.labels, repr(column.name))
    used.leave_out(empty, "with no counts")

    # Make one group of the reference's labels, and count the cells of each level and group.
    in_reference = reference_codes(reference, labelled, used.mask, excluded, groupby.name)
    group, new_code = merged(labelled, in_reference)
    columns = repr(groupby.name) + ("" if within is None else f" within {within.name!r}")
    shape = len(level.labels), len(group.labels)
    LABEL_COMBINATIONS.require(shape[0] * shape[1], f"Comparing {columns} takes", CUT_INTO_BINS)
    population = group.codes if within is None else level.codes * shape[1] + group.codes
    sizes = used.count(population, shape[0] * shape[1]).reshape(shape)
    present = np.flatnonzero(sizes.any(0))
    _leave_out_lone_cells(used, sizes, population, group)
    notes = used.notes + notes + _trend_note(groupby, len(present))
    if len(present) < 2:
        found = examples(group.labels[code] for code in present) or "none"
        raise InputError(
            f"A comparison needs two groups, but the labels in {groupby.name!r} among the usable cells are: {found}. "
            + " ".join([*notes, "Choose another column, or select more cells."])
        )

    # Choose the groups to test, and what each is compared with.
    tested = present
    if groups is not None:
        tested = new_code[np.setdiff1d(codes_of(groups, labelled, "groups", groupby.name), excluded)]
    tested = np.setdiff1d(tested, new_code[in_reference])
    references = present.tolist() if pairwise else new_code[in_reference[:1]].tolist() or [-1]
    if not len(tested):
        raise InputError("groups names no label besides the reference and the excluded ones; add one to compare.")
    if not used.mask.any():
        raise InputError(
            f"No comparison can be tested: by {columns}, every cell is alone in its group. {CUT_INTO_BINS}"
        )
    COMPARISONS.require(
        shape[0] * len(tested) * (len(references) - pairwise),
        f"Comparing {columns} makes",
        f"Test some groups at a time with groups=. {CUT_INTO_BINS}",
    )
    if sample is not None and samples is not None and min_cells > 1:
        refuse_pseudobulk(samples, population, used.mask, sample.name)

    # List the comparisons, and those that must be skipped.
    confounded: dict[Comparison, str] = {}
    if batch is not None:
        confounded, batch_notes = check_batches(level, group, batches, used.mask, references, batch.name)
        notes += batch_notes
    levels = (None,) if within is None else level.labels
    comparisons, rows, skipped = _list_comparisons(sizes, tested.tolist(), references, group.labels, levels, confounded)
    refuse_if_nothing_is_left(rows, skipped, notes)
    group.codes[~used.mask] = -1
    return Design(
        group=group,
        within=level,
        batch=batches,
        sample=samples,
        comparisons=comparisons,
        rows=rows,
        skipped=skipped,
        notes=tuple(notes),
        min_cells=min_cells,
        reference_labels=tuple(labelled.labels[code] for code in in_reference),
    )


def _trend_note(groupby: pd.Series, n_groups: int) -> list[str]:
    """Point to a formula if the groups are many numbers, unless they count up from 0 or 1, as clusters do."""
    if n_groups <= MOST_NUMBERS_AS_LABELS or not holds_numbers(groupby):
        return []
    numbers = np.unique(groupby.dropna().to_numpy(np.float64))
    if numbers[0] in (-1, 0, 1) and (np.diff(numbers) == 1).all():
        return []
    name = groupby.name if str(groupby.name).isidentifier() else f"`{groupby.name}`"
    return [
        f'Each of {n_groups:,} numbers in {groupby.name!r} is a group. To test their trend, give design="~ {name}".'
    ]


def _leave_out_lone_cells(used: UsedCells, sizes: np.ndarray, population: np.ndarray, group: Factor) -> None:
    """`sizes` holds the cells of each level and group, and is corrected in place."""
    lone = (sizes > 0) & (sizes < FEWEST_CELLS)
    if lone.any():
        names = examples(group.labels[code] for code in np.flatnonzero(lone.any(0)))
        used.leave_out(lone.ravel()[np.where(used.mask, population, 0)], f"alone in a group ({names})")
        sizes[lone] = 0


def _list_comparisons(
    sizes: np.ndarray,
    groups: list[int],
    references: list[int],
    labels: tuple[str, ...],
    levels: tuple[str | None, ...],
    confounded: Mapping[Comparison, str],
) -> tuple[tuple[Comparison, ...], tuple[Row, ...], tuple[tuple[Row, str], ...]]:
    """Each group against each reference, in each level: the comparisons, their rows, and the rows that are skipped.

    Two rows that differ only in which side is the group share one comparison, and the second mirrors its table.
    """
    labels = (*labels, name_of_the_rest(labels))  # so that the code -1 names the rest
    numbers: dict[Comparison, int] = {}
    rows, skipped = [], []
    for level, level_label in enumerate(levels):
        present = np.flatnonzero(sizes[level]).tolist()
        for group, reference in product(groups, references):
            if group == reference:
                continue
            row = Row(level_label, labels[group], labels[reference], -1, False)
            comparison = Comparison(level, group, reference)
            if not sizes[level, group]:
                skipped.append((row, f"the group has fewer than {FEWEST_CELLS} usable cells."))
            elif not (len(present) > 1 if reference < 0 else sizes[level, reference]):
                skipped.append((row, f"the reference has fewer than {FEWEST_CELLS} usable cells."))
            elif comparison in confounded:
                skipped.append((row, confounded[comparison]))
            else:
                if len(present) == 2:
                    comparison = Comparison(level, present[1], present[0])
                elif len(references) > 1:
                    comparison = Comparison(level, max(group, reference), min(group, reference))
                number = numbers.setdefault(comparison, len(numbers))
                rows.append(row._replace(comparison=number, mirrored=comparison.group != group))
    return tuple(numbers), tuple(rows), tuple(skipped)
