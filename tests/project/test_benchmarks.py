"""The speed suite runs and judges. No time is asserted."""

import re
from contextlib import closing
from itertools import groupby

import pytest

from benchmarks.__main__ import main, schedule
from benchmarks.speed import report
from benchmarks.speed.cases import CASES
from benchmarks.speed.jobs import ATLAS
from benchmarks.speed.running import Results, Runner
from benchmarks.speed.terms import AtMost, Case, Data, Faster, Job, Peer
from tests.support.generated import droplets
from tests.support.processes import PATIENCE


def done(seconds, gib=1.0):
    return {"status": "done", "seconds": seconds, "gib": gib}


@pytest.fixture
def folder(tmp_path):
    """Generated cells, which the suite takes for its smallest atlas."""
    adata = droplets((50, 50), genes=200, types=3)
    adata.obs = adata.obs.assign(condition=adata.obs["side"], cell_type=adata.obs["kind"].astype(str))
    adata.obs["donor"] = [f"donor{cell % 40}" for cell in range(100)]
    adata.write_h5ad(tmp_path / "atlas100.h5ad")
    return tmp_path


def test_cases_run_into_a_report_and_are_not_run_again(folder, capsys):
    chosen = [
        "designs: decoding",
        "methods: wilcoxon",
        "methods: limma, 40",
        "formats: ingest CSV",
        "formats: ingest 10x",
    ]
    words = [str(folder), "--sizes", "100", "--no-peers", "--limit", str(PATIENCE), "--only", *chosen]
    assert main(words) == 0
    results = Results(folder / "results.jsonl")
    assert sorted(record["status"] for record in results.values()) == ["done"] * 5 + ["refused"]
    written = (folder / "speed.md").read_text()
    assert re.search(r"\| `wilcoxon`, 20 types \| [\d.]+ s, [\d.]+ GiB<br>\*illico: not run\* \|", written)
    assert "| `limma`, 40 donors | refused |" in written
    assert main([*words, "--resume"]) == 0
    assert Results(folder / "results.jsonl") == results

    (folder / "atlas100.csv").write_text("no matrix")
    assert main([*words[: -len(chosen)], "formats: ingest CSV"]) == 1
    assert "Missed: formats: ingest CSV on 100 cells: refused" in capsys.readouterr().out


def test_a_job_is_ended_at_its_limit_and_the_next_one_runs(folder):
    slow = Job("ours.simulate", Data("atlas", 100), "h5ad", {"cells": 200_000})
    quick = Job("ours.ingest", Data("atlas", 100), "h5ad", limit=PATIENCE)
    with closing(Runner(folder, 0.01)) as runner:
        assert [runner.measure(job)["status"] for job in (slow, quick)] == ["over 0.01 s", "done"]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (done(10), [True, True, True]),
        (done(11), [False, True, False]),
        (done(10, gib=3), [True, False, True]),
        ({"status": "over 90 s"}, [False, False, False]),
        (None, [None, None]),
    ],
)
def test_targets_and_growth_are_judged(record, expected):
    small, large, theirs = (Job(task, Data("atlas", size)) for task, size in (("a", 100), ("a", 1000), ("b", 1000)))
    targets = Faster(Peer("peer", (theirs,)), 7), AtMost("gib", 2, "GiB")
    cases = [Case("table", "name", small), Case("table", "name", large, (), targets)]
    results = {small.key: done(1), theirs.key: done(70), large.key: record}
    assert [verdict.met for verdict in report.judge(cases, results)] == expected


def test_every_case_has_a_name_of_its_own_and_a_heading():
    assert len({(str(case), case.job.data) for case in CASES}) == len(CASES)
    assert {case.job.data.family for case in CASES} == report.HEADINGS.keys()


def test_the_headline_alternates_with_its_peer_which_loads_the_atlas_once():
    runs = schedule([case for case in CASES if case.table == "headline" and case.job.data == ATLAS])
    assert [job.task for job, _ in runs] == ["ours.run", "peers.illico"] * 9
    assert [run for _, run in runs] == [0] * 6 + [1] * 6 + [2] * 6


def test_the_peers_on_csr_come_before_the_one_that_turns_it():
    jobs = [job for job, _ in schedule(CASES) if job.data == ATLAS and job.batch]
    batches = [[job.task for job in batch] for layout, batch in groupby(jobs, lambda job: job.batch) if layout == "CSR"]
    assert len(batches) == 1 and batches[0][-1] == "peers.read_and_turn"


def test_runs_give_a_median_that_survives_a_stop(tmp_path):
    job = Job("a", ATLAS)
    for run, record in enumerate([done(5), done(1, gib=2), done(2)]):
        results = Results(tmp_path / "results.jsonl")
        assert not results.has(job, run)
        results.add(job, record, run)
    assert results.has(job, 2) and (results[job.key]["seconds"], results[job.key]["gib"]) == (2, 2)
    results.add(job, done(9))
    assert results[job.key]["runs"] == [9]
