"""Draw the figure of docs/speed.md from the headline's timings, which `python -m benchmarks FOLDER` keeps.

python -m benchmarks.speed_figure FOLDER
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.manual_figures import IMAGES
from benchmarks.speed.headlines import TARGETS, headlines
from benchmarks.speed.running import Results
from sigemd_dask.results.colors import GROUP, REFERENCE


def draw(results):
    figure, ax = plt.subplots(figsize=(7.5, 3.2), layout="constrained")
    times = [[results[job.key]["seconds"] for job in (case.job, case.others[-1])] for case in headlines()]
    ax.hlines(range(len(times)), *zip(*times, strict=True), color="0.8", zorder=0)
    styles = ("sigemd-dask", GROUP, "o"), ("illico (Wilcoxon's test)", REFERENCE, "s")
    for seconds, (name, color, marker) in zip(zip(*times, strict=True), styles, strict=True):
        ax.scatter(seconds, range(len(times)), s=60, color=color, marker=marker, label=name)
    ax.set_yticks(range(len(times)), [f"{data.size:,} cells, {name}" for data, name, _, _ in TARGETS])
    ax.set(xscale="log", xlabel="seconds on two cores (further left is faster)")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="lower right")
    return figure


if __name__ == "__main__":
    draw(Results(Path(sys.argv[1]) / "results.jsonl")).savefig(IMAGES / "speed.png", dpi=110)
