"""The chance that binomial thinning turns one level of counts into another."""

import math

import numpy as np

from sigemd_dask.kernels.runtime.compiling import lean_entry

# A level stands for counts from all over its range: its middle alone would leave gaps, or round one way.
COUNTS_PER_LEVEL = 4
# A count whose outcomes have a larger variance is thinned as a smaller one is, with the deviations scaled up.
LARGEST_VARIANCE = 4096
NEGLIGIBLE = 1e-12  # beside the likeliest outcome


@lean_entry
def tabulate_thinning(lowest: np.ndarray, keep: float, row: np.ndarray, chances: np.ndarray) -> None:
    """Add to `chances`, levels by levels. `lowest` holds each level's smallest count, and `row` is all 0 scratch.

    Of n counts, k + 1 are kept (n - k) keep / ((k + 1) (1 - keep)) times as often as k.
    """
    odds = keep / max(1 - keep, 1e-100)
    for level in range(len(chances)):
        for position in range(COUNTS_PER_LEVEL):
            count = np.floor(lowest[level] + (position + 0.5) / COUNTS_PER_LEVEL * (lowest[level + 1] - lowest[level]))
            n = min(count, np.floor(LARGEST_VARIANCE / max(keep * (1 - keep), 1e-100)))
            stretch = math.sqrt(count / max(n, 1.0))
            # Go down from the likeliest outcome to the first that counts, and then up to the last.
            kept, weight = min(np.floor((n + 1) * keep), n), 1.0
            while kept > 0 and weight > NEGLIGIBLE:
                kept, weight = kept - 1, weight * (kept / ((n - kept + 1) * odds))
            total, outcome = 0.0, 0
            while kept <= n and (kept < n * keep + 1 or weight > NEGLIGIBLE):
                while outcome < level and lowest[outcome + 1] <= count * keep + (kept - n * keep) * stretch + 0.5:
                    outcome += 1
                row[outcome], total = row[outcome] + weight, total + weight
                kept, weight = kept + 1, weight * ((n - kept) * odds / (kept + 1))
            for lower in range(outcome + 1):
                chances[level, lower], row[lower] = chances[level, lower] + row[lower] / total / COUNTS_PER_LEVEL, 0
