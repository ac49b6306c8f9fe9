"""The network vote: a gene takes the state of the majority of its tested neighbours."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sigemd_dask.errors import InputError, examples
from sigemd_dask.io.network import Edges, read_network

# Fewer matches than this share of the shorter list of names are taken for chance.
LEAST_MATCHED_SHARE = 0.02
NOTE_START = "The network holds"


@dataclass(frozen=True)
class GeneNetwork:
    """A network among the genes of a table."""

    genes: pd.DataFrame  # "gene", and its "node": a position in `names`
    names: pd.Index  # each once, in order
    adjacency: sp.csr_array  # symmetric, of ones, with an empty diagonal
    option: dict[str, Any]
    details: dict[str, Any]

    @classmethod
    def matched(cls, edges: Edges, genes: pd.DataFrame) -> "GeneNetwork":
        """Find the genes, a row each, in the network: by "symbol" if they have one, and else by "gene"."""
        codes, names = pd.factorize(_names(genes).to_numpy(object), sort=True)
        names = pd.Index(names, dtype=object)
        place = _match(edges.names, names)
        found = place[place >= 0]
        if len(found) < max(1, LEAST_MATCHED_SHARE * min(len(names), len(edges.names))):
            raise InputError(
                f"Only {len(found):,} of {len(names):,} gene names are in the network. The data has names such as "
                f"{examples(_names(genes)[:4])}, and the network {examples(edges.names[:6])}. Use a network of this "
                "organism, and give gene_symbols if the genes are named by identifiers."
            )
        ends = place[edges.pairs]
        ends = ends[ends.min(1) >= 0]
        one_way = sp.csr_array((np.ones(len(ends), np.int32), tuple(ends.T)), (len(names), len(names)))
        details = {
            "network_genes": int(np.isin(codes, found).sum()),
            "network_edges": len(ends),
            "network_organism": edges.organism,
            "network_min_score": edges.min_score,
        }
        nodes = pd.DataFrame({"gene": genes["gene"].to_numpy(object), "node": codes})
        return cls(nodes, names, one_way + one_way.T, edges.source.described(), details)

    def record(self, result: Any) -> None:
        """Say in a result that this network voted, in place of any earlier one."""
        note = (
            f"{NOTE_START} {self.details['network_genes']:,} of the {len(self.genes):,} genes, "
            f"with {self.details['network_edges']:,} edges among them."
        )
        result.notes = (*(other for other in result.notes if not other.startswith(NOTE_START)), note)
        result.options = result.options | {"network": self.option}
        result.details = result.details | self.details
        result._edges, result._summary = self.edges, None

    def edges(self) -> pd.DataFrame:
        """Each edge once, between the table's `gene` names."""
        upper = sp.triu(self.adjacency).tocoo()
        nodes = pd.DataFrame({"node": upper.row, "other": upper.col})
        others = self.genes.set_axis(["neighbor", "other"], axis=1)
        edges = nodes.merge(self.genes, on="node").merge(others, on="other")[["gene", "neighbor"]]
        return edges.drop_duplicates().astype(str).sort_values(["gene", "neighbor"], ignore_index=True)

    def vote(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows of whole comparisons, with the vote's columns. A gene that was not tested is never called."""
        name = self.names.get_indexer(_names(table)).reshape(-1, len(self.genes))
        tested = ((table["pct_group"] > 0) | (table["pct_reference"] > 0)).to_numpy().reshape(name.shape)
        significant = table["significant"].to_numpy().reshape(name.shape)
        neighbors, neighbors_de = self._count(name, tested), self._count(name, tested & significant)
        majority = np.sign(2 * neighbors_de - neighbors) * tested
        state = np.where(majority == 0, significant, majority > 0)
        columns = {"significant_network": state, "neighbors_de": neighbors_de, "neighbors": neighbors}
        return table.assign(**{column: values.ravel() for column, values in columns.items()})

    def _count(self, name: np.ndarray, marked: np.ndarray) -> np.ndarray:
        """Each row's marked neighbours. A name that several genes share is one neighbour, marked if any of them is."""
        by_name = np.zeros((len(self.names), len(name)), np.int32)
        by_name[name[marked], np.nonzero(marked)[0]] = 1
        return np.take_along_axis((self.adjacency @ by_name).T, name, 1)


@dataclass(frozen=True)
class VotedTable:
    """A table on disk, voted on as it is read."""

    table: Any
    network: GeneNetwork

    def load(self) -> pd.DataFrame:
        return self.network.vote(self.table.load())

    def frames(self) -> Iterator[pd.DataFrame]:
        return map(self.network.vote, self.table.frames())


def with_network(result: Any, network: Any) -> Any:
    """A copy of a Result with the vote's columns."""
    edges, first = read_network(network), next(result.frames())
    labels = first[[name for name in ("group", "reference", "within") if name in first]]
    number = labels.groupby(list(labels), sort=False).ngroup().to_numpy()
    if (np.diff(number) < 0).any() or len(set(np.bincount(number))) != 1:
        raise InputError("result.table was sorted or filtered in place. Run or load the result again, and edit a copy.")
    matched = GeneNetwork.matched(edges, first[number == 0])
    voted, table = copy.copy(result), result._table
    voted._table = matched.vote(table) if isinstance(table, pd.DataFrame) else VotedTable(table, matched)
    matched.record(voted)
    return voted


def _names(genes: pd.DataFrame) -> pd.Series:
    return genes["symbol" if "symbol" in genes else "gene"]


def _match(nodes: pd.Index, names: pd.Index) -> np.ndarray:
    """Each node's place in `names`, or -1.

    Letter case is ignored unless it tells two names apart on either side, as it does for some genes of the fly.
    """
    place = names.get_indexer(nodes)
    folded_nodes, folded_names = nodes.str.casefold(), names.str.casefold()
    alone = np.flatnonzero(~folded_names.duplicated(keep=False))
    by_case = np.append(alone, -1)[folded_names[alone].get_indexer(folded_nodes)]
    return np.where((place >= 0) | folded_nodes.duplicated(keep=False), place, by_case)
