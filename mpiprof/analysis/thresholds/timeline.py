"""Thresholds for building the timeline and for finding a run's iterations."""

# --- The timeline ---

# Ranges such as 'step 1' and 'step 2', which each occur once on a rank, count as one range 'step #' if there are at
# least this many. A few numbered ranges are more likely to be different phases of the program.
MIN_NUMBERED_STEPS = 5

# A CUDA call that is meant to be asynchronous counts as blocked if a GPU operation ends inside the call, and more than
# this long after its start. A call that really is asynchronous returns sooner.
BLOCKED_CUDA_CALL_NS = 20_000

# --- Iterations ---
# A marker is an NVTX range, a call or a kernel whose occurrences may mark the iterations.

# A marker must occur this often on a rank. Fewer occurrences do not show a loop.
MIN_ITERATIONS = 5

# This share of the ranks must have the usual number of a marker's occurrences, or it marks no common step.
MIN_MARKED_RANKS_SHARE = 0.5

# Of each kind of marker, only this many are tried: those with the most time. Each costs a pass over the events.
MAX_MARKERS_OF_A_KIND = 8

# A marker's iterations must last this share of those of the longest-lasting marker. A host that runs ahead of its GPU
# is through its ranges early, so those ranges do not set the pace of the run.
MIN_SHARE_OF_LONGEST_LOOP = 0.8

# A marker's iterations must last this share of the window. A shorter loop is not the main loop.
MIN_LOOP_SHARE_OF_WINDOW = 0.02

# This share of the iterations at each end is left out of a loop's pace, so that a warm-up has no part in the pace.
PACE_TRIMMED_SHARE = 0.25

# If a range lasts this share of the time from one start to the next, it fills its iteration. Only then does the end of
# the last range tell when the last iteration ended.
RANGE_FILLS_ITERATION_SHARE = 0.8

# Programs often make a call or launch a kernel once or twice, long before their loop. An early gap between occurrences
# is such a warm-up if it is this many times the longest later gap.
WARM_UP_GAP_FACTOR = 3

# At most one gap in this many counts as early, so that dropping a warm-up keeps most of the loop.
WARM_UP_ONE_GAP_IN = 10

# A call or kernel may occur up to this often in one iteration, as when each iteration has two exchanges.
MAX_OCCURRENCES_PER_ITERATION = 8

# Gaps between occurrences are uneven if their mean deviation is above this share of their mean. Only uneven gaps
# suggest several occurrences in one iteration.
UNEVEN_GAPS_SHARE = 0.5

# Several occurrences make one iteration if adding up their gaps leaves less than this share of the deviation.
EVENED_GAPS_SHARE = 0.25

# In a rank without MPI calls, the main thread's work counts if that thread makes this share of the GPU's launches. A
# main thread that only sets things up and then waits for a worker makes fewer.
MAIN_THREAD_LAUNCH_SHARE = 0.1

# A copy or a collective of at most this many bytes holds a few numbers, such as a loss, and no tensor of the model.
SCALAR_BYTES = 4096
# A wait for such a copy is a round trip if the rank's GPU works for less than this meanwhile: a few tiny kernels.
ROUND_TRIP_GPU_WORK_NS = 50_000

# A thread that waits for another thread waits for the GPU, if the GPU works for this share of that time, and the thread
# wakes up within this long of the operation's end.
BUSY_SHARE_OF_WAIT = 0.9
MAX_WAKE_UP_NS = 2_000_000
