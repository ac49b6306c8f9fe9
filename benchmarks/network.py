"""What the network vote does to calls on the Islam data. Prints the table of docs/network.md.

python -m benchmarks.network
"""

import warnings

import sigemd_dask as sd
from benchmarks import scenarios as s

NETWORKS = s.DATA / "networks"


def calls():
    adata = s.load("islam2011_es_mef")
    result = sd.run(adata, "condition", reference="ES")
    print("| network | genes matched | called | of the 1,000 reference genes |\n|---|---:|---:|---:|")
    for name in (None, "biogrid_mouse_3.4.128", "string_mouse_v12_800"):
        voted = result.with_network(NETWORKS / f"{name}.tsv.gz") if name else result
        called = voted.table.loc[voted.table["significant_network" if name else "significant"], "gene"]
        matched = f"{voted.details['network_genes']:,}" if name else ""
        print(f"| {name or 'none'} | {matched} | {len(called):,} | {adata.var['gold_top1000'][called].sum()} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    calls()
