"""Whole programs: the `sigemd` command, and R. A child's peak memory starts at its parent's, so this imports little."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE, STDOUT

from sigemd_dask import InputError

REPOSITORY = Path(__file__).parents[2]
R_PROGRAMS = {
    "limma": "eBayes(lmFit(voom(x, model.matrix(~ side), lib.size = colSums(x) * edgeR::calcNormFactors(x))))",
    "DESeq": "nbinomTest(estimateDispersions(estimateSizeFactors(newCountDataSet(x, side))), 'ESC', 'MEF')",
    "ROTS": "ROTS(t(t(x) / (colSums(x) * edgeR::calcNormFactors(x))) * 1e6, as.integer(side), B = 200, log = FALSE)",
}


def _peak():
    return {"gib": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20}


def sigemd(clock, source, command, words=(), **options):
    """From the start of Python to the written file. `silence` is the time to its first line."""
    inputs = [] if command in ("demo", "simulate") else [source]
    arguments = [sys.executable, "-m", "sigemd_dask", command, *inputs, *words]
    for name, value in options.items():
        values = () if value is True else value if isinstance(value, list | tuple) else [value]
        arguments += [f"--{name.replace('_', '-')}", *map(str, values)]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY)}
    clock.once, start = True, time.perf_counter()
    with clock, subprocess.Popen(arguments, env=environment, stdout=PIPE, stderr=STDOUT, text=True) as process:
        said = process.stdout.readline()
        silence = time.perf_counter() - start
        said += process.stdout.read()
    if process.returncode:
        raise (InputError if process.returncode == 2 else RuntimeError)(said)
    return _peak() | {"silence": silence}


def first_call(clock, source, **options):
    """With no compiled kernel."""
    os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp()
    return sigemd(clock, source, **options)


def later_call(clock, source, **options):
    sigemd(clock, source, **options)
    clock.seconds = 0
    return sigemd(clock, source, overwrite=True, **options)


def r(clock, counts, package, stages):
    """A package on ESC and MEF cells, without starting R or reading. If it is missing, its recorded time."""
    loading = f"suppressMessages({{library({package}); loadNamespace('edgeR')}})"
    runnable = package in R_PROGRAMS and shutil.which("Rscript")
    if not runnable or subprocess.run(["Rscript", "-e", loading], capture_output=True).returncode:
        from benchmarks.speed.peers import recorded

        return recorded(clock, counts, stages)
    program = f"""{loading}
        x <- as.matrix(read.csv(commandArgs(TRUE), row.names = 1))
        side <- factor(ifelse(grepl('ESC', colnames(x)), 'ESC', 'MEF'))
        cat('\\n', system.time({R_PROGRAMS[package]})[['elapsed']])"""
    Path("timed.R").write_text(program)
    printed = subprocess.run(["Rscript", "timed.R", counts], capture_output=True, text=True, check=True).stdout
    clock.once, clock.seconds = True, float(printed.split()[-1])
    return _peak()
