"""The constants of depth and of the test of cells that were chosen on data, each with what it was chosen on.

Those in kernels/sigemd/null only decide how a p-value is computed, and were set against drawn permutations.
"Power" is `python -m benchmarks.power` with seeds 100 to 104; docs/power.md reports other seeds.
"Calibration" is `python -m benchmarks.calibration`, whose cases were all in view.
"""

# --- Depth ---

# Composition is measured on this many genes, spread over the best detected. The very best are mostly ribosomal,
# and move together. Chosen on calibration.
YARDSTICKS, BEST_DETECTED = 384, 3000
# Each is expected in this many cells of each side. With fewer, the logarithm of a count is biased. Chosen on subsamples
# of pbmc3k, Kang's monocytes and Islam's cells; confirmed on Kang's T and B cells, Tian's lines and Hagai's cells.
FEWEST_EXPECTED = 3
# A side that leaves a smaller share of them measurable shows only its most abundant genes, which are not typical.
# Chosen on pbmc3k, whose 14 platelets leave 15 to 21%.
LEAST_MEASURABLE = 0.25
# In log2. Where a panel's genes differ by more than this among themselves, as between cell types, there is no unchanged
# majority from which to measure composition. Chosen on calibration's planted cases and pbmc3k's cell types.
CONSENSUS_SPREAD = 0.25
# A difference between the sides' depths is acted on from this many standard errors. Chosen on calibration's RNA mixes
# and dendritic cells, which pull in opposite directions.
EVIDENT = 2.5
# The same for a difference in spread or skew, also of a covariate. Chosen on power, whose splits should show none.
UNLIKE = 3.0
# By how much a gene's log2 count strays from proportion, for each doubling of depth. Chosen on calibration's RNA mixes,
# the only real cells here that differ in depth alone. Their most abundant genes stray by about 0.2.
THINNING_ERROR = 0.05

# --- Panels: chosen on calibration's panels and variable genes, against its whole transcriptomes ---

# Up to the first number of genes a row sum is never depth, and past the last it always is.
HANDFUL_OF_GENES, FEW_GENES, MANY_GENES = 10, 500, 5000
# A gene strays if the slope of its log count on the log row sum is this far from 1. A panel has this share of strays.
STRAY_SLOPE, STRAY_SHARE = 0.5, 0.25
# Row sums whose logarithms vary less than this distort little, whatever they stand for.
STEADY_SUMS = 0.2
# Whole transcriptomes of mixed cell types have stray genes too, but their typical gene is less variable than this.
VARIABLE_DISPERSION = 1.25

# --- Strata ---

# A stratum of depth is STRATUM_WIDTH sd n^(-1/3) wide, for the deviation sd of log2 depth and the smaller side's n
# cells. That is the usual form of a histogram's bin width. Chosen on power.
STRATUM_WIDTH = 4.0
# For counts, sd is taken as at least this, which is its value in droplet data. Chosen on the simulator.
ORDINARY_SPREAD = 0.6
# Bands of a numeric covariate leave about this many standard errors of the groups' difference in it, which moves a
# null p-value of 0.001 by a fifth. Checked on calibration's mixtures.
IMBALANCE_LEFT = 0.2

# --- The test of cells: all chosen on power, the simulator and the ranking of Islam's gold genes ---

# Simes's weights of all cells, of detection with the nonzero cells, and of the nonzero cells alone.
WEIGHTS_NEAR_ZERO = (0.78, 0.21, 0.01)
WEIGHTS_FAR_FROM_ZERO = (0.4, 0.2, 0.4)
# Those of the mean and the shape, where depths are unlike. They follow the first weights.
GUARD_WEIGHTS = (0.78, 0.22)
# A gene moves from the first weights to the second as its nonzero cells' mean count crosses the first range, and
# its share of zeros the second.
FAR_FROM_ZERO_COUNTS, FAR_FROM_ZERO_SHARE = (3.0, 10.0), (0.2, 0.4)
# The weight of detection and the nonzero cells moving apart, out of 2 for that and their moving together.
OPPOSITE_WEIGHT = 1.5
# A gene's weight in the correction is its chance of reaching this normal deviate after a twofold change, and every
# gene keeps this much of the mean weight.
DEVIATE_OF_A_CALL, LEAST_WEIGHT = 3.0, 0.05
# The test of shape looks at a gene's zeros at the depth where its mean count is this.
MEAN_COUNT_FOR_SHAPE = 2.0
