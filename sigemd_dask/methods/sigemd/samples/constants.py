"""The constants that were chosen on data. `python -m benchmarks.designs` measures what they give.

They were chosen on random splits of the donors of Kang et al. 2018 (T cells, B cells, monocytes, and all cells), Yazar
et al. 2022 (T cells, monocytes, and all cells) and Schulte-Schrepping et al. 2020, with and without planted changes,
and on simulated donors. The benchmark draws other splits. Yazar's B cells and Kang's 9,015 genes only confirm them.
"""

# The variance that donors typically add to the mean score and to the shape score. It sets only the units' weights,
# and the middle of the range in which each gene's own is sought. A third or thrice as much changes little.
DONOR_VARIANCE_OF_MEAN = 0.03
DONOR_VARIANCE_OF_SHAPE = 0.01
# A donor's own units differ less than donors do, by about this factor in variance.
WITHIN_DONOR_SHARE = 1 / 3
# Where the typical gene's rate has a smaller squared coefficient of variation among cells, it is taken to have this.
LEAST_DISPERSION = 0.05
# Between donors, all genes' variances are uncertain together, as if estimated with this many degrees of freedom and
# this many more for each of the residuals'.
PRIOR_DEGREES, PRIOR_DEGREES_PER_RESIDUAL = 6, 0.5
# A paired donor's own level of a gene is half believed at this many counts. From 5 to 20 changes little.
COUNTS_FOR_DONOR = 10.0

# In an interaction, a response below what the data can measure counts as smaller: a rate that gives a side of average
# size fewer counts than this is read as giving this many. The higher it is, the more equal fold changes from a nearly
# silent level are called (`python -m benchmarks.formulas silent`). It was chosen on Kang's monocytes and T cells, as
# about the lowest that gives both CCL8 and CXCL10 a p-value under 0.001, so those genes do not confirm it.
LEAST_COUNT_IN_INTERACTION = 2.4

# The shape score's part of the chance of a false call. The mean score has the rest. It starts from this value, as if
# so many changed genes had shown it, and follows the genes' p-values below the third number.
SHAPE_WEIGHT, GENES_FOR_SHAPE_WEIGHT, SMALL_PVALUE = 0.2, 20, 0.01
SHAPE_WEIGHT_RANGE = 0.05, 0.6
# The shape is measured after thinning a gene to at most this mean count, so that it has zeros.
SHAPE_MEAN_COUNT = 2.0
# It is tested if each side is expected to hold this many pairs of counts that share a cell.
FEWEST_COUNT_PAIRS = 5.0
# What all genes' shapes have in common is taken out, and is trusted to within this share of its size.
SHAPE_OFFSET_ERROR = 0.3

# Sex and genotype put some genes into one of two states, and a few donors' states can follow the sides by chance.
# With f residual degrees of freedom, that is taken to happen to this many genes times 2^-f, up to this share of all...
TWO_STATE_GENES, MOST_TWO_STATE_SHARE = 0.6, 0.02
# ...and the natural logarithm of the ratio of the two states has this standard deviation.
TWO_STATE_DEVIATION = 2.5

# Up to this ratio between the variances of the two sides' donors, they are taken to be equal.
EQUAL_VARIANCE_RATIO = 1.8
