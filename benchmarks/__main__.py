"""Time every feature beside its peers, check the targets, and write the tables of docs/speed.md.

examples:
  python -m benchmarks FOLDER --prepare                   write the inputs, and time nothing
  python -m benchmarks FOLDER --page docs/speed.md        the usual run
  python -m benchmarks FOLDER --only wilcoxon mast --sizes 10000 --no-peers
  python -m benchmarks FOLDER --resume --long             whatever has no result yet, the long cases too

Exits with 1 if a chosen case misses a target, grows faster than its work, fails or runs out of time.
"""

import argparse
import math
import signal
import sys
import time
from pathlib import Path

from benchmarks.speed.cases import CASES
from benchmarks.speed.page import judge, write_page
from benchmarks.speed.running import Results, measure, prepare
from benchmarks.speed.terms import describe


def parse(words):
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=lambda text: Path(text).resolve(), help="keeps the inputs and the results between runs")
    add("--only", nargs="+", default=[""], metavar="TEXT", help="the cases whose line in --list holds one of these")
    add("--sizes", nargs="+", type=int, metavar="N", help="the cases on so many cells (or genes, or groups)")
    add("--long", action="store_true", help="also the cases that take minutes or tens of GB of disk")
    add("--no-peers", action="store_true", help="time this package alone, and keep the peers' earlier results")
    add("--resume", action="store_true", help="skip what already has a result")
    add("--limit", type=float, default=90, metavar="SECONDS", help="end a job after so long (default: 90)")
    add("--minutes", type=float, default=math.inf, help="start no job after so long")
    add("--page", type=Path, metavar="FILE", help="where to write the page (default: FOLDER/speed.md)")
    add("--list", action="store_true", help="print the chosen cases with their results, and time nothing")
    add("--prepare", action="store_true", help="write their inputs, and time nothing")
    return parser.parse_args(words)


def line(case):
    return f"{case} on {case.job.data}".replace("`", "")


def in_processes(jobs):
    """The jobs of each process, in the order in which the first of them is needed."""
    processes = {}
    for job in jobs:
        processes.setdefault((job.batch, job.data) if job.batch else job.key, []).append(job)
    before_turning = ("peers.read_and_normalise", "peers.illico_by_cell")
    return [sorted(batch, key=lambda job: job.task not in before_turning) for batch in processes.values()]


def main(words=None):
    arguments = parse(words)
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    results = Results(folder / "results.jsonl")
    cases = [
        case
        for case in CASES
        if any(text in line(case) for text in arguments.only)
        and case.job.data.size in (arguments.sizes or [case.job.data.size])
        and (arguments.long or not case.long)
    ]
    if not cases:
        return "No case is chosen. --list names them all, and some need --long."
    names = {case.job.key: line(case) for case in CASES}
    jobs = {}
    for case in sorted(cases, key=lambda case: not case.targets):
        if arguments.list:
            print(f"{line(case)}: {describe(results.get(case.job.key))}")
            continue
        for job in [case.job, *([] if arguments.no_peers else case.others)]:
            if not (arguments.resume and job.key in results):
                jobs.setdefault(job.key, job)

    for job in jobs.values():
        prepare(folder, job)
    if arguments.prepare:
        return 0
    start = time.monotonic()
    for batch in in_processes(jobs.values()):
        if time.monotonic() - start > 60 * arguments.minutes:
            print("Out of time. --resume does the rest.")
            break
        for job, record in measure(folder, batch, arguments.limit):
            results.add(job, record)
            minutes, seconds = divmod(int(time.monotonic() - start), 60)
            print(f"{minutes:2}:{seconds:02} {names.get(job.key, job.key)}: {describe(record)}", flush=True)
            if record["status"] == "failed":
                print(record["message"])

    write_page(arguments.page or folder / "speed.md", CASES, results)
    verdicts = judge(cases, results)
    missed = [verdict for verdict in verdicts if verdict.met is False]
    for verdict in missed:
        print(f"Missed: {verdict.case} on {verdict.data}: {verdict.measured}, for {verdict.target}".replace("`", ""))
    met, unknown = (sum(verdict.met is outcome for verdict in verdicts) for outcome in (True, None))
    print(f"{met} checks met, {len(missed)} missed, {unknown} not measured.")
    return 1 if missed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the running job is ended too
    sys.exit(main())
