"""A column of the cell table as labels or as numbers, and the one rule for what is not a label."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sigemd_dask.errors import InputError, examples

# What a missing value becomes when it is written as text, or cast to an integer by R or NumPy.
# "None" and -1 are not here: they are real labels, of an untreated cell and of one that no cluster took.
MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT", "NULL", "null", "#NA", "-nan"}
    | {"NA_character_", "NA_integer_", "NA_real_", str(-(2**31)), f"{-(2**31)}.0", str(-(2**63))}
)
_PLAIN_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_MARKED_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}([,. ][0-9]{3})+([.,][0-9]+)?")
_MOST_STRAY_VALUES = 3
CELLS_IN_PIECE = 2**15


class Factor(NamedTuple):
    """A column of labels: a code for each cell (-1 for none) and each code's text."""

    codes: np.ndarray
    labels: tuple[str, ...]

    @classmethod
    def uniform(cls, n_cells: int, code: int = 0, labels: tuple[str, ...] = ("",)) -> "Factor":
        """With one code for all cells, which takes no memory."""
        return cls(np.broadcast_to(np.int32(code), n_cells), labels)

    def __reduce__(self) -> tuple[Any, ...]:
        """NumPy would write out a uniform factor's code for every cell."""
        if len(self.codes) and self.codes.strides == (0,):
            return Factor.uniform, (len(self.codes), int(self.codes[0]), self.labels)
        return Factor, tuple(self)


def pieces_of_cells(n_cells: int, fewest: int = 0) -> Iterator[slice]:
    """An atlas's array takes longer to allocate than to compute, while the temporaries of a piece stay in the cache."""
    step = max(CELLS_IN_PIECE, fewest)
    return (slice(start, start + step) for start in range(0, n_cells, step))


def sum_by_code(codes: np.ndarray, size: int, values: np.ndarray | None = None, power: int = 1) -> np.ndarray:
    """For each code below `size`, count its cells, or sum a power of their values. Negative codes are left out."""
    sums = np.zeros(size + 1, np.int64 if values is None else np.float64)
    for piece in pieces_of_cells(len(codes), size):
        weights = None if values is None else values[piece] ** power
        sums += np.bincount(np.maximum(codes[piece] + 1, 0), weights, size + 1)
    return sums[1:]


def label_text(label: object) -> str:
    """A label as text. Integers with gaps are read as floats, and 18.0 must still be "18"."""
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if isinstance(label, float | np.floating):
        if float(label).is_integer():
            return str(int(label))
        # A single-precision 0.1 that was widened on the way prints as 0.10000000149011612.
        if len(str(label)) > 15 and abs(float(label)) < 2**24 and float(np.float32(label)) == label:
            return str(np.float32(label))
    return str(label)


def is_missing(text: str) -> bool:
    return text.strip() in MISSING


def encode(column: pd.Series) -> Factor:
    """Code a column's labels in its own order of categories, or else sorted. What `is_missing` gets no label."""
    codes, texts = codes_and_texts(column)
    recoded, labels = pd.factorize(np.array([None if is_missing(text) else text for text in texts], object))
    if len(labels) < len(texts):
        codes = np.append(recoded, -1)[codes]
    return Factor(codes.astype(np.int32), tuple(labels))


def missing_texts(column: pd.Series) -> list[str]:
    """The visible texts of a column that are taken for no label. The user should hear of them: one may be real."""
    codes, texts = codes_and_texts(column)
    return [text for code, text in enumerate(texts) if text.strip() and is_missing(text) and code in codes]


def look_alike_note(labels: Iterable[str], place: str) -> list[str]:
    """A note if some labels differ only by letter case, outer spaces or a final point, as slips of typing do."""
    spellings: dict[str, list[str]] = {}
    for label in labels:
        spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().strip().rstrip("."), []).append(label)
    alike = [label for same in spellings.values() if len(same) > 1 for label in same]
    return (
        [f"In {place}, {examples(alike, 4)} look alike but were kept apart. Mend them if they are one."]
        if alike
        else []
    )


def codes_and_texts(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Like `encode`, but a text that means no label keeps its code."""
    if column.dtype == np.float16:  # pandas has no categories of this type.
        numbers, codes = np.unique(column.to_numpy(), return_inverse=True)
        return np.where(column.isna(), -1, codes), [label_text(number) for number in numbers]
    try:
        values = pd.Categorical(column)
    except (TypeError, NotImplementedError) as error:
        raise InputError(
            f"The column {column.name!r} holds lists or other objects, not labels. Give each cell one text or number."
        ) from error
    return values.codes, [label_text(label) for label in values.categories]


def holds_numbers(column: pd.Series) -> bool:
    return pd.api.types.is_any_real_numeric_dtype(column)


def numbers_in(column: pd.Series) -> np.ndarray:
    """A numeric column in double precision, with NaN for each missing value."""
    numbers = column.to_numpy(np.float64, na_value=np.nan)
    return np.where((numbers == -(2**31)) | (numbers == -(2**63)), np.nan, numbers)


def label_numbers(factor: Factor) -> np.ndarray:
    """The number that each label spells, or NaN."""
    return np.array([float(label) if _PLAIN_NUMBER.fullmatch(label) else np.nan for label in factor.labels])


def stray_values(factor: Factor) -> list[str]:
    """The few values, such as "?" or ">89", that turned a column of measurements into text. Empty for true labels."""
    numbers = label_numbers(factor)
    strays = [label for label, number in zip(factor.labels, numbers, strict=True) if np.isnan(number)]
    numbers = np.sort(numbers[~np.isnan(numbers)])
    if len(strays) > _MOST_STRAY_VALUES or len(strays) >= len(numbers):
        return []
    # Clusters or batches are numbered from 0 or 1, and some may have names.
    is_numbering = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
    return [] if is_numbering and any(re.search(r"\w", stray) for stray in strays) else strays


def measurements(column: pd.Series) -> np.ndarray:
    """A column that must hold numbers, with NaN for each value that is none."""
    if holds_numbers(column):
        return numbers_in(column)
    factor = encode(column)
    _refuse_marked_thousands(column.name, factor)
    return np.append(label_numbers(factor), np.nan)[factor.codes]


def _refuse_marked_thousands(name: object, factor: Factor) -> None:
    marked = list(filter(_MARKED_THOUSANDS.fullmatch, factor.labels))
    if marked and not any(re.search(r"[^\d,. +-]", label) for label in factor.labels):
        raise InputError(
            f"The column {name!r} is text, because {marked[0]!r} may be a fraction or may mark thousands. "
            'Write plain numbers, or for a file name its decimal mark with decimal="." or decimal="," (--decimal).'
        )


def measurements_or_labels(column: pd.Series, cells: np.ndarray) -> Factor | np.ndarray:
    """Numbers if the column holds measurements, and otherwise labels. A stray text in one of `cells` is refused."""
    if holds_numbers(column):
        return numbers_in(column)
    factor = encode(column)
    _refuse_marked_thousands(column.name, factor)
    strays = stray_values(factor)
    if not strays:
        return factor
    in_use = {factor.labels[code] for code in np.unique(factor.codes[cells]) if code >= 0}
    if met := [stray for stray in strays if stray in in_use]:
        raise InputError(
            f"The column {column.name!r} holds numbers, but also {examples(met)}. Write a number there, or leave those "
            f'cells out with cells="`{column.name}` not in {met}". If the numbers are labels, put a letter before each.'
        )
    return np.append(label_numbers(factor), np.nan)[factor.codes]
