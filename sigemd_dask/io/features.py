"""Which of an input's features are genes. One rule serves every format, and AnnData objects.

Each feature has a type: the one that the input records, or the one that its name shows. Only genes are read, unless
`feature_types` names others. What is left out is neither tested nor counted as depth.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sigemd_dask.errors import InputError, as_list, examples
from sigemd_dask.io.matrix import select_genes_of
from sigemd_dask.io.source import Curation, ReaderOptions, Source

GENES = "Gene Expression"
EVERY_TYPE = "all"
ANTIBODY, TALLY, CONTROL, CELL_FACT = "Antibody Capture", "Tally", "Control Probe", "Cell Annotation"

# Whole names, in any letter case. R and Seurat rewrite punctuation, so "_" here stands for any of it, or for none.
_NAMES_OF_TYPE = {
    TALLY: (
        r"N_(unmapped|multimapping|noFeature|ambiguous)",  # STAR
        r"X?_(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)",  # HTSeq
        r"Unassigned_(Unmapped|NoFeatures|Ambiguity|MultiMapping)",  # featureCounts
        r"(grand_|col(umn)?_|row_)?(total|sum)s?(_(of_)?(count|umi|read|molecule|transcript|gene|feature)s?)?_",
        r"(grand_)?total[-.: \x5f].+|(un(mapped|assigned|aligned)|(multi_)?mapped)(_reads)?|transcripts?_counts?",
        r"(n|num)_(counts?|umis?|reads|genes?|features?)(_(RNA|by_counts))?|lib(rary)?_size",
    ),
    CONTROL: (
        r"(Blank|NegPrb|Negative|Neg(ative)?_Control|SystemControl|FalseCode)_\d+",  # MERSCOPE, CosMx
        r"(NegControl(Probe|Codeword)|(Unassigned|Deprecated)Codeword|Intergenic_Region|NegProbe).*",  # Xenium, GeoMx
        r"antisense[-.\x5f].+",  # the first Xenium panels
    ),
    CELL_FACT: (
        r"cell(_(id|index|label|area))?|entity_id|barcode|fov|(slide|sample)_id|volume|nucleus_area",
        r"(seurat_)?clusters?|leiden|louvain|cell_type|batch|condition|sample_(tag|name)|size_factors?",
        r"(center|min|max)_[xy]|[xy]_centroid|(percent|pct)_(counts_)?(mt|mito)|Unnamed_\d+",
    ),
    ANTIBODY: (r".+[|.-]pAbO", r".+TotalSeq_[ABC]"),  # BD's AbSeq, BioLegend
}
_NAME_PATTERN = re.compile(
    "|".join(
        f"(?P<type{number}>{'|'.join(names).replace('_', '[-_.: ]*')})"
        for number, names in enumerate(_NAMES_OF_TYPE.values())
    ),
    re.IGNORECASE,
)
_TYPE_COLUMN = re.compile(r"(feature[_. ]?)?types?(-\d+)?|modality", re.IGNORECASE)
_GENE_TYPE = re.compile(r"gene[_. ]?expression|gex", re.IGNORECASE)
_OTHER_TYPE = re.compile(
    r".+ capture|protein( expression)?|antibody|adt|abseq|hto|crispr|peaks|atac|.+ codeword|negative control.*",
    re.IGNORECASE,
)


def type_by_name(names: Iterable[object]) -> np.ndarray:
    """The type that each name shows: GENES, unless it is a known name of something else."""
    types = list(_NAMES_OF_TYPE)
    matches = (_NAME_PATTERN.fullmatch(str(name)) for name in names)
    return np.array([types[int(str(m.lastgroup).removeprefix("type"))] if m else GENES for m in matches], object)


def holds_feature_types(values: pd.Series) -> bool:
    """Whether a column tells genes from antibodies and the like. Biotypes, such as lncRNA, do not."""
    return any(_GENE_TYPE.fullmatch(text) or _OTHER_TYPE.fullmatch(text) for text in _texts(values).unique())


def with_types_of(raw_var: pd.DataFrame, var: pd.DataFrame) -> pd.DataFrame:
    """The genes of `.raw`, with the types and genomes that only the main table of genes records."""
    lent = [name for name in (_type_column(var), "genome") if name and name in var and name not in raw_var]
    known = var.loc[~var.index.duplicated(), lent]
    return raw_var.assign(**{name: known[name].reindex(raw_var.index).to_numpy() for name in lent})


def choose_genome(name: object, present: Sequence[str], genome: str | None) -> str:
    if genome in present or (genome is None and len(present) == 1):
        return genome or present[0]
    if not present:
        raise InputError(f"{name} does not record its genes' genome, so genome={genome!r} cannot apply. Leave it out.")
    problem = "holds several genomes" if genome is None else f"has no genome {genome!r}"
    raise InputError(f"{name} {problem}. Choose one with genome= (--genome): {examples(present)}.")


def choose_features(source: Source, options: ReaderOptions) -> Source:
    """The source with only the wanted types and genome. If that is all of it, its matrix is the same object."""
    var, notes = source.var, list(source.notes)
    kept = np.ones(len(var), bool)
    asked = [] if options.feature_types is None else [str(kind) for kind in as_list(options.feature_types)]
    if asked != [EVERY_TYPE] and (asked or source.curation is not Curation.INGESTED):
        types, is_gene = _feature_types(var)
        kept = _of_asked_types(source, types, is_gene, asked) if asked else _of_default_types(source, types, is_gene)
        if not kept.all():
            notes.append(_left_out_note(var.index[~kept], types[~kept]))

    genomes = _genomes(var)
    present = [genome for genome in genomes[kept].unique() if genome]
    if options.genome is not None or (present and source.curation is Curation.NONE):
        # Antibodies and guides belong to no genome.
        known = present or [genome for genome in genomes.unique() if genome]
        kept = kept & genomes.isin([choose_genome(source.name, known, options.genome), ""]).to_numpy()
    elif len(present) > 1 and source.curation is Curation.BY_USER:
        notes.append(f"Genes of several genomes were read ({examples(present)}); genome= chooses one.")

    matrix = select_genes_of(source.matrix, np.flatnonzero(kept))
    return replace(source, matrix=matrix, var=var[kept], notes=tuple(notes), kept_features=kept)


def among_kept_features(genes: Any, source: Source) -> Any:
    """A mask by position may cover all of the input's features, as one made from `adata.var` does."""
    kept = source.kept_features
    by_position = not isinstance(genes, pd.Series) or genes.index.dtype.kind in "iu"
    if kept is None or not by_position or not isinstance(genes, list | tuple | np.ndarray | pd.Series):
        return genes
    is_whole_mask = len(genes) == len(kept) and pd.api.types.infer_dtype(genes) == "boolean" and np.ndim(genes) == 1
    return pd.Series(genes)[kept] if is_whole_mask else genes


def _feature_types(var: pd.DataFrame) -> tuple[pd.Series, np.ndarray]:
    """Each feature's type, and whether that is a type of genes."""
    column = _type_column(var)
    recorded = pd.Series("", range(len(var))) if column is None else _texts(var[column])
    distinct = recorded.unique()
    # Where no type says "Gene Expression", the genes are under other words, such as biotypes.
    of_genes = list(filter(_GENE_TYPE.fullmatch, distinct)) or [t for t in distinct if not _OTHER_TYPE.fullmatch(t)]
    may_be_gene = recorded.isin([*of_genes, ""]).to_numpy()
    shown = type_by_name(var.index)
    is_gene = may_be_gene & (shown == GENES)
    return recorded.mask((may_be_gene & ~is_gene) | (recorded == ""), shown), is_gene


def _type_column(var: pd.DataFrame) -> str | None:
    named = [name for name in var.columns.drop_duplicates(keep=False) if _TYPE_COLUMN.fullmatch(str(name))]
    telling = [name for name in named if holds_feature_types(var[name])]
    return next(iter(telling + [name for name in named if name.startswith("feature")]), None)


def _of_default_types(source: Source, types: pd.Series, is_gene: np.ndarray) -> np.ndarray:
    if is_gene.any():
        return is_gene
    measured = ~types.isin([TALLY, CELL_FACT]).to_numpy()
    if source.curation is Curation.BY_USER and types[measured].nunique() == 1:
        return measured  # Whoever saved only antibodies means to test them.
    raise _no_such_type(source, [GENES], types)


def _of_asked_types(source: Source, types: pd.Series, is_gene: np.ndarray, asked: list[str]) -> np.ndarray:
    if source.curation is Curation.BY_USER and is_gene.all() and _type_column(source.var) is None:
        raise InputError(
            f"{source.name} does not record the types of its features, so feature_types= cannot apply. "
            "Leave it out, or put each feature's type in var['feature_types']."
        )
    chosen = {kind: is_gene if kind == GENES else (types == kind).to_numpy() for kind in asked}
    if absent := [kind for kind, features in chosen.items() if not features.any()]:
        raise _no_such_type(source, absent, types)
    return np.logical_or.reduce(list(chosen.values()))


def _no_such_type(source: Source, absent: list[str], types: pd.Series) -> InputError:
    return InputError(
        f"{source.name} has no features of type {examples(absent)}. "
        f"Choose with feature_types= (--feature-types) from {examples(types.unique())}."
    )


def _left_out_note(names: pd.Index, types: pd.Series) -> str:
    return (
        f"Features of type {examples(types.unique())} were left out of the tests and of depth "
        f"({examples(names, 5)}); feature_types= reads them."
    )


def _genomes(var: pd.DataFrame) -> pd.Series:
    """Each feature's genome, or "" where it is not known."""
    if "genome" in var:
        return _texts(var["genome"])
    # With several genomes, Cell Ranger writes ids such as GRCh38_ENSG00000243485 and mm10___ENSMUSG00000051951.
    ids = _texts(var.get("gene_ids", var.index))
    if "_ENS" not in "".join(ids.tolist()):  # The pattern would take several times as long to find nothing.
        return pd.Series("", ids.index)
    prefixes = ids.str.extract(r"^(.+?)_+ENS[A-Z]*G\d", expand=False).fillna("")
    # Names such as TP53_ENSG00000141510 have the same form, but each has a prefix of its own.
    found = prefixes[prefixes != ""]
    return prefixes if found.nunique() <= len(found) / 2 else pd.Series("", prefixes.index)


def _texts(values: pd.Series | pd.Index) -> pd.Series:
    return pd.Series(np.asarray(values, object)).fillna("").astype(str)
