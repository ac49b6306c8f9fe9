"""How deeply each cell was sequenced."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from dask.delayed import Delayed

from sigemd_dask.design import Design
from sigemd_dask.io.dataset import GeneBlock, Survey
from sigemd_dask.kernels.survey import DOMINANT_MARGIN_COUNTS, DOMINANT_SHARE
from sigemd_dask.methods.base import Job
from sigemd_dask.methods.levels import BinLevels, CountLevels, Levels, counts_of

MOST_DOMINANT = 64

@dataclass(frozen=True)
class Depth:
    levels: Levels
    log_depth: np.ndarray | None  # log2 of each cell's depth over the median; None matches nothing
    covariate: np.ndarray | None  # the zero model's, in whole numbers; None if there is no sound one
    composition: np.ndarray  # for each comparison, log2 of how much deeper its group is than its depth says
    details: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def are_counts(self) -> bool:
        return isinstance(self.levels, CountLevels)

def measure_depth(job, match_depth, bin_size):
    return job.engine.call("depth", _m, job.dataset, job.design, job.true_depth, match_depth, bin_size)
def _m(ds,design,true,match_depth,bin_size):
    s=ds.survey; used=design.used; z=np.zeros(len(design.comparisons))
    if not match_depth:
        return Depth(BinLevels.normalized_to(np.median(s.total[used]),ds.scale,s.total,s,bin_size),None,s.detected,z)
    units=None if ds.scale=='counts' else s.unit
    tot=s.total if units is None else np.rint(s.total/units)
    b=ds.read(np.flatnonzero(s.dominated>0))
    d=(tot-np.bincount(b.cells,counts_of(b,ds.scale,units),len(tot))).clip(1) if true is None else true
    f=np.median(d[used])/d
    return Depth(CountLevels(ds.scale,units,f,float(np.nanmax(s.largest/s.unit))),-np.log2(f),s.detected,z)
