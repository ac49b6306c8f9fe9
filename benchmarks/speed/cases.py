"""Every case that is timed, and its targets. A run takes those with targets first, and otherwise this order."""

from dataclasses import replace

from benchmarks.speed.features import features
from benchmarks.speed.headlines import clusters, first_calls, headlines, other_peers
from benchmarks.speed.jobs import (
    ATLAS,
    CONDITION,
    DONORS,
    GUIDES,
    ISLAM,
    ISLAM_OF_R,
    SHARED,
    SIZES,
    SMALL,
    SOME_GENES,
    TINY,
    TWO_GIB,
    TYPES,
    atlases,
    illico,
    loaded,
    ours,
    sigemd,
)
from benchmarks.speed.terms import AtMost, Case, Data, Faster, Job, Peer

SHAPES = [Data("dense", 10_000), Data("logged", 50_000), Data("wide", 60_000), Data("unequal", 50_000)]
TENTHS = [Data(shape.family, shape.size // 10) for shape in SHAPES[:3]]
SCREENS = [Data("groups", 500), Data("groups", 5000)]

DESIGNS = {
    "two conditions": CONDITION,
    "20 types against the rest": TYPES,
    "500 guides against a `reference`": GUIDES,
    "conditions `within` 20 types": {**CONDITION, "within": "cell_type"},
    "conditions in 20 of `batch`": {**CONDITION, "batch": "cell_type"},
    "conditions with `covariates` of 20 labels": {**CONDITION, "covariates": "cell_type"},
    "conditions by `sample`, 40 donors": DONORS,
    "conditions by `sample` within 20 types": {**DONORS, "within": "cell_type"},
    "20 types against the rest by `sample`": {**TYPES, "sample": "donor"},
}
METHODS = {
    "`wilcoxon`, 20 types": {**TYPES, "method": "wilcoxon"},
    "`d3e`, 20 types": {**TYPES, "method": "d3e"},
    "`mast`, 20 types": {**TYPES, "method": "mast"},
    "`sigemd-2018`, two conditions": {**CONDITION, "method": "sigemd-2018"},
    **{f"`{method}`, 40 donors": {**DONORS, "method": method} for method in ("limma", "deseq", "rots")},
}
# The sizes at which each is timed with cells as the replicates, and its limit.
BY_CELL = {
    "limma": ((100, 1000, 10_000), 50_000),
    "deseq": ((100, 1000, 10_000), 50_000),
    "rots": ((100, 1000), 20_000),
    "scde": ((100, 1000), 2000),
}
# The R package, the stages of its recorded timings, and how many times as fast the method must be.
IN_R = {
    "mast": ("MAST", ["mast_zlm", "mast_lrtest", "mast_logfc"], 50),
    "scde": ("scde", ["scde_error_models_loglog", "scde_prior_loglog", "scde_difference_loglog"], 10),
    "deseq": ("DESeq", ["deseq1"], 5),
    "limma": ("limma", ["limma_voom"], 2),
    "rots": ("ROTS", ["rots_B200"], 20),
}
FORMATS = {
    ".h5ad, CSC": ("csc.h5ad", "anndata"),
    ".h5ad, dense": ("dense.h5ad", "anndata"),
    ".h5ad from CELLxGENE": ("cellxgene.h5ad", "anndata"),
    "AnnData Zarr": ("anndata.zarr", "anndata"),
    "10x .h5": ("10x.h5", "scanpy"),
    "10x folder": ("10x", "scanpy"),
    "loom": ("loom", "h5py"),
    "CSV": ("csv", "pandas"),
}
PLOTS = ("gene", "gene_by_group", "volcano", "emd_shift", "heatmap", "pvalues", "forest", "neighbors")


def beside_illico(table, name, data, options, *targets):
    """From 10,000 cells up, the default method must not be slower than illico on the comparisons that illico makes."""
    peer = illico(data, options)
    is_large = data.size >= 10_000 or data.family in ("wide", "groups")
    is_default = not options.keys() & {"method", "sample", "batch", "covariates"}
    if is_default and is_large and not any(isinstance(target, Faster) for target in targets):
        targets = (Faster(peer, 1), *targets)
    return Case(table, name, ours("run", data, limit=200 * (data == ATLAS), **options), (peer,), targets)


def islam():
    in_r = Job("peers.recorded", ISLAM, "h5ad", {"stages": ["islam_emd_subset_nperm100"], "each": True})
    target = Faster(Peer("R's recorded time for a gene and permutation", (in_r,)), 1000, per="draws")
    yield Case(
        "islam", "10,000 `permutations`", ours("run", ISLAM, "h5ad", **CONDITION, permutations=10_000), (), (target,)
    )

    job = sigemd("run", ISLAM, "h5ad", "later_call", **CONDITION, out="table.csv")
    yield Case("islam", "`sigemd run`, once compiled", job, (), (AtMost("seconds", 4, "s"),))


def designs():
    for data in SIZES:
        yield Case("designs", "decoding the store", ours("decode", data))
        for number, (name, options) in enumerate(DESIGNS.items()):
            targets = [TWO_GIB] if data == ATLAS else []
            if data == ATLAS and name == "conditions by `sample` within 20 types":
                targets.append(AtMost("seconds", 30, "s"))
            case = beside_illico("designs", name, data, options, *targets)
            if data in (TINY, SMALL) and number < 2:
                slower = [Job(f"peers.{peer}", data, "h5ad", options, batch=peer) for peer in ("scanpy", "pdex")]
                case = replace(case, peers=(*case.peers, *(Peer(job.batch, (job,)) for job in slower)))
            # 100 cells leave a donor too few.
            yield replace(case, refused=data == TINY and "sample" in options)
    cohort = ours("run_cohort", ATLAS, limit=300)
    yield Case("designs", "1,000 donors within 100 types", cohort, (), (TWO_GIB,), long=True)


def shapes():
    features = {
        "two conditions": CONDITION,
        "20 types against the rest": TYPES,
        "conditions by `sample`": DONORS,
        **dict(list(METHODS.items())[:3]),
    }
    for data in [*SHAPES, *TENTHS]:
        yield Case("shapes", "decoding the store", ours("decode", data))
        for name, options in features.items():
            case = beside_illico("shapes", name, data, options)
            yield case if data in SHAPES else replace(case, peers=(), targets=())
        yield Case("shapes", "`ingest`", ours("ingest", data, "h5ad"))
    for data in SCREENS:
        for method in ("sigemd", "wilcoxon", "d3e", "mast"):
            options = {**GUIDES, **SOME_GENES, **({} if method == "sigemd" else {"method": method})}
            yield beside_illico("screens", f"`{method}`", data, options)
        yield Case("screens", "`d3e`, `test='ks'`", ours("run", data, **GUIDES, **SOME_GENES, method="d3e", test="ks"))
        for task in ("load", "save", "report"):
            yield Case("screens", f"`{task}`", ours(task, data, "guide.sigemd"))


def methods():
    for data in SIZES:
        for name, options in METHODS.items():
            targets = [TWO_GIB] if data == ATLAS else []
            if data == ATLAS and options["method"] == "wilcoxon":
                targets.append(Faster(illico(ATLAS, options), 2))
            case = beside_illico("methods", name, data, options, *targets)
            case = case if options["method"] == "wilcoxon" else replace(case, peers=())
            yield replace(case, refused=data == TINY and "sample" in options)
    for method, (sizes, most) in BY_CELL.items():
        for data in atlases(*sorted({*sizes, 10_000, 500_000})):
            job, refused = ours("run", data, **CONDITION, method=method), data.size > most
            long = data.size not in sizes and not refused
            yield Case("methods", f"`{method}`, two conditions by cell", job, refused=refused, long=long)
    for method, (package, stages, times) in IN_R.items():
        peer = Peer("R", (Job("programs.r", ISLAM_OF_R, "csv", {"package": package, "stages": stages}, 200),))
        job = ours("run", ISLAM_OF_R, "h5ad", **CONDITION, method=method)
        yield Case("r", f"`{method}`", job, (peer,), (Faster(peer, times),))


def stages():
    for data in SIZES:
        job = ours("run", data, **CONDITION, **SOME_GENES, permutations=1000)
        yield Case("stages", "1,000 `permutations`, two conditions, one gene in 14", job)
    for data in atlases(100, 10_000, 100_000, 500_000):
        targets = (AtMost("seconds", 300 * data.size / 1e5, "s"), AtMost("gib", 3, "GiB")) * (data.size >= 1e5)
        job = ours("run", data, limit=data.size * 3e-3, **TYPES, impute={"kind": "atlas"})
        yield Case("stages", "atlas imputation, 20 types", job, (), targets, long=data == ATLAS)
    for data in atlases(100, 1000, 10_000, 500_000):
        job = ours("run", data, **CONDITION, one_gene_in=140, zeros="keep", impute={"kind": "exact"})
        yield Case("stages", "exact imputation of one gene in 140", job, refused=data.size > 5000, power=2)
    target = AtMost("microseconds", 60, "µs a zero")
    yield Case(
        "islam", "imputation by R's rule, on one core", ours("impute_as_published", ISLAM, "h5ad"), (), (target,)
    )
    for data in SIZES:
        job = ours("simulate", data, cells=data.size, limit=200)
        yield Case("stages", "`simulate`, 2,000 genes", job, long=data == ATLAS)


def formats():
    for data in SIZES:
        targets = {}
        anndata = Peer("anndata", (loaded("read_and_turn", data, "CSR"),))
        by_cell = loaded("illico_by_cell", data, "CSR", **TYPES)
        from_file = Peer("reading and illico", (loaded("read_and_normalise", data, "CSR"), by_cell))
        in_memory = Peer("illico on CSR", (by_cell,))
        if data == ATLAS:
            targets["ingest"] = (Faster(anndata, 1), AtMost("gib", 1.5, "GiB"), AtMost("bytes", 2, "bytes an entry"))
            targets |= {"run": (Faster(from_file, 2),), "run_in_memory": (Faster(in_memory, 2),)}
        for name, task, options, peer in (
            ("`ingest` .h5ad, CSR", "ingest", {}, anndata),
            ("`run` on that file, 20 types", "run", TYPES, from_file),
            ("`run` on logged CSR in memory, 20 types", "run_in_memory", TYPES, in_memory),
        ):
            yield Case("formats", name, ours(task, data, "h5ad", 150, **options), (peer,), targets.get(task, ()))
    quarter = Peer("a quarter of the cells", (ours("run", ATLAS, "h5ad", 150, **TYPES),))
    job = ours("run", Data("repeated", 2_000_000), "h5ad", 400, **TYPES)
    yield Case("formats", "`run` on that file, 20 types", job, (), (TWO_GIB, Faster(quarter, 1 / 4.5)), long=True)
    for name, (form, reader) in FORMATS.items():
        options = {"layer": "raw"} if form == "cellxgene.h5ad" else {}
        streamed = form in ("cellxgene.h5ad", "anndata.zarr", "10x.h5")
        for data in atlases(100, 1000, 10_000, *[500_000] * streamed):
            peers = (Peer(reader, (Job("peers.read", data, form),)),) * (data in (TINY, SMALL))
            yield Case("formats", f"`ingest` {name}", ours("ingest", data, form, **options), peers, long=data == ATLAS)


def results():
    for data in SIZES:
        for task in ("load", "save", "report"):
            yield Case("results", f"`{task}`", ours(task, data, "cell_type.sigemd"))
        target = AtMost("seconds", 2, "s")
        job = ours("vote", data, "cell_type.sigemd")
        yield Case("results", "`with_network`, human BioGRID", job, (), (target,) * (data == SMALL))
        for kind in PLOTS if data in (TINY, SMALL, ATLAS) else PLOTS[:1]:
            yield Case("results", f"`plots.{kind}`", ours("plot", data, "cell_type.sigemd", kind=kind))
    yield Case("results", "opening the report in Chromium", ours("browse", SMALL, "cell_type.sigemd"))


def commands():
    network = {"network": str(SHARED / "data/networks/biogrid_human_4.4.232.tsv.gz")}
    for data in (TINY, SMALL, ATLAS):
        yield Case("commands", "`ingest` .h5ad", sigemd("ingest", data, "h5ad", words=["store.zarr"]))
        yield Case("commands", "`run`, two conditions, to CSV", sigemd("run", data, **CONDITION, out="table.csv"))
        yield Case("commands", "`run`, 20 types, to .sigemd", sigemd("run", data, **TYPES, out="result.sigemd"))
        yield Case("commands", "`report`", sigemd("report", data, "cell_type.sigemd", out="result.html"))
    yield Case("commands", "`run`, 20 types, to CSV", sigemd("run", SMALL, **TYPES, out="table.csv"))
    runs = {
        **dict(list(DESIGNS.items())[3:7]),
        "conditions against a `reference`": {**CONDITION, "reference": "control"},
        **METHODS,
        "100 `permutations`": {**CONDITION, "permutations": 100},
        "`--network`": {**CONDITION, **network},
        "`--cluster local`": {**CONDITION, "cluster": "local", "workers": 2},
    }
    for name, options in runs.items():
        yield Case("commands", f"`run`, {name}", sigemd("run", SMALL, **options, out="table.parquet"))
    for name, options in {"`scde`": {"method": "scde"}, "`--impute`": {"impute": True}}.items():
        yield Case("commands", f"`run`, {name}", sigemd("run", TINY, **CONDITION, **options, out="table.parquet"))
    for name, (form, _) in list(FORMATS.items())[3:]:
        yield Case("commands", f"`ingest` {name}", sigemd("ingest", TINY, form, words=["store.zarr"]))
    yield Case("commands", "`simulate`", sigemd("simulate", TINY, words=["cells.h5ad"], cells=50))


PARTS = (headlines, other_peers, first_calls, clusters, islam, designs, shapes, methods, formats, stages, results)
CASES = [case for part in (*PARTS, commands, features) for case in part()]
