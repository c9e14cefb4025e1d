"""The thresholds that tell a change between two runs from noise."""

# --- Changes that are too small to count, however quiet the runs are ---

# A function, range, kernel or operation must change by more than this share of the longer run. With --repeats, so must
# the run's length, and the mean step must change by this share of the longest of the runs' mean steps.
MIN_CHANGE_SHARE = 0.01

# An efficiency, which lies between 0 and 1, must change by more than this.
MIN_EFFICIENCY_CHANGE = 0.02

# A kernel's time under ncu must change by more than this share of the longer time. There is no scatter to estimate the
# noise from, but ncu holds the GPU's clock and caches steady.
NCU_NOISE_SHARE = 0.1

# A function's time must change by more than this many standard errors of its count of samples. A diff tests up to
# hundreds of functions.
SAMPLING_SIGMAS = 4

# --- The shift: how much faster or slower a whole run can be by chance, as a share of the longer run ---

# The shift is this many times the scatter of single iterations, since what slows one iteration can last a whole run.
SHIFT_SIGMAS = 3

# That is the scatter of the slower run. The faster run's is added in quadrature with this weight.
FASTER_RUN_WEIGHT = 1 / 3

# This much shift is added in quadrature, because even runs with very steady iterations differ from each other.
BASE_SHIFT_SHARE = 0.05

# Without iterations nothing shows the scatter, so the shift is taken to be this large.
SHIFT_WITHOUT_ITERATIONS_SHARE = 0.3

# The scatter is measured from this quantile to the median, so that a fault in some iterations does not raise it.
# In a normal distribution, the two lie this many standard deviations apart. Change both numbers together.
SCATTER_QUANTILE = 0.1
SCATTER_QUANTILE_SIGMAS = 1.2816

# A range that waits for more than this share of its time takes up the shift of the whole run, as an operation does.
NOTABLE_WAIT_SHARE = 0.1

# --- The scatter between batches of iterations, or between repeated runs ---

# The iterations are grouped into about this many batches. Long batches are more nearly independent of each other.
MAX_BATCHES = 10

# Student's t by degrees of freedom, two-sided: at 99.9% for batches, and at 99% for repeated runs. The confidence is
# high because one diff tests many times at once. Values between the entries are interpolated.
STUDENT_T_OF_BATCHES = {3: 12.92, 4: 8.61, 5: 6.87, 6: 5.96, 7: 5.41, 8: 5.04, 9: 4.78}
STUDENT_T_OF_REPEATS = {4: 4.60, 6: 3.71, 8: 3.36, 10: 3.17, 15: 2.95, 30: 2.75}

# --- Time outside the iterations, such as start-up ---

# What happens only once shows no scatter. It may differ by this share of itself, and by what a few lost time slices
# add to it.
ONE_OFF_NOISE_SHARE = 0.5
ONE_OFF_STALL_S = 0.02

# --- The ceiling on the noise ---

# One long event inflates the estimated noise as much as it does the total, and would so hide itself. Chance is taken to
# explain at most this share of the longer time (a factor of four), plus one stall of this length.
MAX_NOISE_SHARE = 0.75
LONGEST_STALL_S = 0.1

# A run that is longer than the other by this share has changed too much to pass for unchanged. If the noise still
# covers the difference, the comparison is undecided.
UNDECIDED_CHANGE_SHARE = 0.3

# --- Phases: stretches of iterations that have each changed by a factor of their own ---

# A phase has at least this many iterations, and this share of all iterations. A shorter stretch may be a stall.
MIN_PHASE_ITERATIONS = 5
MIN_PHASE_SHARE = 0.1

# The width of the running median that takes out single stalls before phases are looked for. It must be odd.
PHASE_SMOOTHING_ITERATIONS = 5

# Each further phase takes a degree of freedom from the few batches, so the run is cut at most this often.
MAX_PHASE_CUTS = 3

# Other load on a machine comes in stretches too, but unsteady ones. So the step between two phases must be above this
# logarithm of a ratio (about 10%), and above this many times the scatter within any phase. That scatter is this
# quantile of the iterations' distances from their phase's median.
MIN_PHASE_STEP_LOG_RATIO = 0.1
MIN_PHASE_STEP_SCATTERS = 5
PHASE_SCATTER_QUANTILE = 0.8

# --- Steps ---

# A call before or after the main loop can pass for a step in one run and not in another. So counts of steps are the
# same if they differ by at most this many, and by at most this share.
STEP_COUNT_SLACK = 2
STEP_COUNT_SLACK_SHARE = 0.05

# A change in the main loop decides the verdict only if the whole run has changed by this share of it too.
LOOP_CHANGE_KEPT_SHARE = 0.5

# --- Causes and repeats ---

# A cause in B is new if it makes more than this many times the waiting per rank that it made in A. Then A had at most a
# trace of it.
NEW_CAUSE_FACTOR = 3

# A repeat that is this many times longer or shorter than the median repeat may have done other work, and is named.
ODD_REPEAT_FACTOR = 1.5
