"""What a run found."""

import copy
from collections.abc import Callable, Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import pandas as pd

from sigemd_dask.design import label_text
from sigemd_dask.errors import InputError, examples
from sigemd_dask.version import __version__

if TYPE_CHECKING:
    from sigemd_dask.distributions import Distributions

SUFFIX = ".sigemd"

Deferred: TypeAlias = pd.DataFrame | Callable[[], pd.DataFrame] | None


class LazyTable(Protocol):
    """A table that lies on disk."""

    def load(self) -> pd.DataFrame: ...

    def frames(self) -> Iterator[pd.DataFrame]:
        """Its rows in order, a few whole comparisons at a time."""


class Result:
    """The table of a run, with what was compared and how.

    Attributes:
        comparisons: a row for each comparison, with the cells that it used.
        skipped: the comparisons that could not be tested, each with its reason.
        notes: what was left out or decided, in words.
        options: the run's options, defaults included.
        details: what the method decided from the data.
        scale: the scale on which the values were read.
        version: of the package that computed it.
    """

    def __init__(
        self,
        table: pd.DataFrame | LazyTable,
        *,
        comparisons: pd.DataFrame,
        skipped: pd.DataFrame,
        notes: tuple[str, ...],
        options: dict[str, Any],
        details: dict[str, Any],
        scale: str,
        version: str = __version__,
        summary: Deferred = None,
        edges: Deferred = None,
        distributions: "Distributions | None" = None,
    ) -> None:
        self._table = table
        self.comparisons = comparisons
        self.skipped = skipped
        self.notes = notes
        self.options = options
        self.details = details
        self.scale = scale
        self.version = version
        self._summary = summary
        self._edges = edges
        self.distributions = distributions

    @property
    def table(self) -> pd.DataFrame:
        """A row for each comparison and gene, in order of group and then of significance."""
        if not isinstance(self._table, pd.DataFrame):
            self._table = self._table.load()
        return self._table

    def frames(self) -> Iterator[pd.DataFrame]:
        """The table in pieces of whole comparisons, for one that is too large to load."""
        return iter([self._table]) if isinstance(self._table, pd.DataFrame) else self._table.frames()

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each comparison: the genes called, how many are up and down by `log2fc`, and the top ones."""
        from sigemd_dask.result_views import summarize

        if not isinstance(self._summary, pd.DataFrame):
            self._summary = summarize(self) if self._summary is None else self._summary()
        return self._summary

    @property
    def edges(self) -> pd.DataFrame | None:
        """The network's edges among the tested genes, as `gene` and `neighbor`; None without a network."""
        if callable(self._edges):
            self._edges = self._edges()
        return self._edges

    def with_network(self, network: Any) -> "Result":
        """A copy in which each gene's neighbours have voted: `significant_network`, `neighbors_de` and `neighbors`.

        Args:
            network: a file, a DataFrame of edges or a `Network`.
        """
        from sigemd_dask.methods.network import with_network

        return with_network(self, network)

    def level(self, within: object = None) -> str | None:
        """The level of the run's `within` that is meant, which may go unsaid if there is only one."""
        if "within" not in self.comparisons:
            if within is not None:
                raise InputError("This result was computed without within, so leave it out here too.")
            return None
        levels = self.comparisons["within"].unique().tolist()
        if within is None and len(levels) == 1:
            return str(levels[0])
        if within is None or label_text(within) not in levels:
            raise InputError(f"Choose a level of {self.options['within']!r} with within=: {examples(levels, 20)}.")
        return label_text(within)

    def histograms(self, genes: str | Iterable[str]) -> pd.DataFrame:
        """The cells in each bin of log2(1 + normalised expression), by group and sample. Bin -1 holds the zeros.

        A gene is read from the input the first time that it is asked for, unless it was saved with the result.
        """
        return self._require_distributions().frame([genes] if isinstance(genes, str) else genes)

    def attach(self, source: Any, **reader_options: Any) -> "Result":
        """Say where the tested matrix is now, for reading histograms. Any other matrix is refused. Returns self.

        Args:
            source: an AnnData, a store or a file, in any format.
            **reader_options: `layer`, `scale` and the readers' options, where they differ from the run's.
        """
        distributions = copy.copy(self._require_distributions())
        distributions.origin = distributions.origin.moved_to(source, self.scale, reader_options)
        distributions.held = set(distributions.held)
        self.distributions = distributions
        return self

    def to_anndata(self, adata: Any, key: str = "rank_genes_groups", *, within: object = None) -> Any:
        """Put the result into `adata.uns[key]` as `scanpy.tl.rank_genes_groups` would. Returns `adata`.

        `scores` is `neg_log10_p` with the sign of `log2fc`, and orders each group's genes from highest to lowest.

        Args:
            within: the level to export, for a run with `within`, since scanpy has a place for only one.
        """
        from sigemd_dask.scanpy_export import rank_genes_groups

        adata.uns[key] = rank_genes_groups(self, adata, within)
        return adata

    def save(self, path: str | PathLike[str], *, histograms: int | None = None, overwrite: bool = False) -> None:
        """Write a .sigemd file, which `load` and `sigemd report` open.

        Args:
            histograms: how many top genes' histograms to keep in it. By default, as many as are cheap.
            overwrite: replace the file if it exists.
        """
        from sigemd_dask.io.files import writing
        from sigemd_dask.methods.options import require_integer
        from sigemd_dask.saving import write_result

        if Path(path).suffix.lower() != SUFFIX or "://" in str(path):
            raise InputError(
                f"Cannot save as {path}: give a local file whose name ends in {SUFFIX}. "
                "For the table alone, use result.table.to_parquet, or out= when you run."
            )
        if histograms is not None:
            require_integer("histograms", histograms, 0)
        with writing(path, overwrite=overwrite) as partial_path:
            write_result(self, partial_path, histograms)

    def report(self, path: str | PathLike[str], *, histograms: int | None = None, overwrite: bool = False) -> None:
        """Write one HTML file that works offline, as `sigemd report` does. The options are those of `save`."""
        from sigemd_dask.reporting import write_report

        write_report(self, path, histograms, overwrite)

    def __repr__(self) -> str:
        from sigemd_dask.result_views import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from sigemd_dask.result_views import as_html

        return as_html(self)

    def _require_distributions(self) -> "Distributions":
        if self.distributions is None:
            raise InputError("This result does not know its input, so it has no histograms. Run the test again.")
        return self.distributions
