"""The exact null, by listing every table with the observed margins."""

import math

from sigemd_dask.kernels.common.elementary import log_add, log_choose
from sigemd_dask.kernels.runtime.compiling import lean_kernel
from sigemd_dask.kernels.sigemd.null.margins import Margins, statistics


@lean_kernel
def enumerated_log_p(margins: Margins, threshold: float) -> float:
    """log P(T >= threshold): a table has probability prod_bars C(m, x) / prod_strata C(N, a)."""
    bars, strata, columns = margins
    log_tables = 0.0
    for index in range(len(strata)):
        stratum = strata[index]
        log_tables += log_choose(stratum.pooled, stratum.group)
        later = stratum.pooled
        for number in range(stratum.start, stratum.stop):
            later -= bars[number].pooled
            bars[number].later, bars[number].drawn = later, 0
        bars[stratum.start].left = stratum.group
    for index in range(len(columns)):
        columns[index].drawn = 0

    # An odometer: advance the last bar that can take one more cell, and put every later one at its least.
    log_sum, advanced = -math.inf, -1
    while True:
        for number in range(max(advanced, 0), len(bars)):
            bar = bars[number]
            if number > 0 and bars[number - 1].later:
                bar.left = bars[number - 1].left - bars[number - 1].drawn
            drawn = bar.drawn + 1 if number == advanced else max(0, bar.left - bar.later)
            columns[bar.column].drawn += drawn - bar.drawn
            bar.drawn = drawn
            bar.log_weight = log_choose(bar.pooled, drawn) + (bars[number - 1].log_weight if number else 0.0)
        advanced = len(bars) - 1
        if statistics(columns)[0] >= threshold:
            log_sum = log_add(log_sum, bars[advanced].log_weight)
        while advanced >= 0 and bars[advanced].drawn == min(bars[advanced].pooled, bars[advanced].left):
            advanced -= 1
        if advanced < 0:
            return log_sum - log_tables
