"""When a difference between ranks counts as a cause.

A "share of the run" is waiting, summed over all ranks, divided by the run's length times the number of ranks.
It is therefore the share of its time that the mean rank waits. The run is the main loop, where there is one.
"""

# Which causes are worth telling

# A headline cause needs this share of the run. Two such causes together make a run imbalanced.
MIN_HEADLINE_SHARE = 0.025
# A headline cause also needs this share of the largest cause's waiting, so that it does not distract from that one.
MIN_SHARE_OF_TOP_CAUSE = 0.1
# Any cause needs this share of the run.
MIN_CAUSE_SHARE = 0.01
# An activity is examined from this share of the run. It is lower, since one cause may span several activities.
MIN_ACTIVITY_SHARE = MIN_CAUSE_SHARE / 2
# A group of ranks is looked into if it has this share of that.
MIN_PART_OF_ACTIVITY_SHARE = 0.2
# Without a loop, what follows the start-up counts as this share of the window or more, so that noise is not magnified.
MIN_STEADY_SHARE = 0.1
# Only this many activities, the most blamed, are examined. Each costs a pass over the timeline.
MAX_ACTIVITIES = 20
# At most this many causes are named, and this many groups of ranks in one activity. Nobody acts on more.
MAX_CAUSES = 8
MAX_RANK_GROUPS = 8
# A rank is not blamed if over this share of its time in the activity may be waiting that the tool cannot see.
MAX_HIDDEN_WAIT_SHARE = 0.5

# Start-up

# A run without a main loop has a start-up of this share of the window.
START_UP_TIME_SHARE = 0.15
# There is a start-up only if this many calls follow it.
MIN_CALLS_AFTER_START_UP = 10
# A delay outside the loop is a cost of its own if it is this many times the worst delay inside the loop.
START_UP_FACTOR = 3

# Telling a difference from chance

# A rank is slow if its total is this many standard deviations above the others'. Chance seldom gets that far,
# even among thousands of ranks.
SLOW_TOTAL_SIGMAS = 4.0
# One occurrence is an outlier from this many standard deviations: the usual limit for a score based on the median.
OUTLIER_SIGMAS = 3.5
# The noise is at least this share of an occurrence's length, so that a very regular program has no tiny causes.
MIN_NOISE_SHARE = 0.01
# A rank's own level can be told from its noise if the time is spread over this many occurrences.
MIN_OCCURRENCES_FOR_LEVEL = 4
# With fewer occurrences, the scatter between ranks is the noise, if there are this many ranks to measure it on.
MIN_RANKS_FOR_SCATTER = 6
# Occurrences below this share of the typical length say nothing about the noise of the long ones.
LONG_OCCURRENCE_SHARE = 0.25
# Up to this many ranks, one slow rank is part of every other rank's median, and so inflates the noise.
FEW_RANKS = 3
# The noise is then limited to this many times the fastest rank's change from one occurrence to the next.
FEW_RANKS_NOISE_FACTOR = 2

# Equal cores differ in speed by up to this factor, with their clocks, caches and memory. A rank that is slower by no
# more leads the answer only if that alone makes the run imbalanced.
MAX_CORE_SLOWDOWN = 1.12
# A cause is charged at most this many times the waiting that its excess can make all other ranks do.
MAX_COST_OVER_EXCESS = 1.25

# Grouping ranks

# Ranks are one cause if each causes this share of the waiting that the costliest of them does.
SIMILAR_COST_SHARE = 0.7
# They are also one cause if their excess differs by this share. Of equally slow ranks, only the last gets any blame.
TIED_EXCESS_SHARE = 0.1
# A rank with this share of a cause's excess joins it, if the samples show the same function.
NEARLY_AS_SLOW_SHARE = 0.5
# Noise widens that margin, but never beyond this share of the excess.
MAX_TIED_EXCESS_SHARE = 0.5
# If most ranks are slow, the fast ones are those with this share of the largest lead over the median.
FAST_LEAD_SHARE = 0.5
# The occurrences' excess may be this many times the difference of the totals before it is scaled down to that.
MAX_EXCESS_OVER_TOTALS = 1.2

# The pattern of a delay

# A delay is frequent if the delayed occurrences are this share of the rank's usual time.
FREQUENT_SHARE = 0.6
# A delay that is not frequent is intermittent if the outliers hold this share of the rank's excess.
OUTLIER_EXCESS_SHARE = 0.7
# A step is late if it has this share of the mean step's excess, and a delay is steady if this share of the steps is.
LATE_STEP_SHARE = 0.25
STEADY_STEPS_SHARE = 0.8
# A delay happened once if each rank's worst occurrence holds this share of the waiting.
ONCE_COST_SHARE = 0.8
# A delay moves if this many ranks take turns, and no rank causes over this share of the waiting.
MIN_MOVING_RANKS = 3
MAX_MOVING_COST_SHARE = 0.6
# A rank takes a turn if it causes this share of the waiting that the costliest rank does.
MIN_TURN_COST_SHARE = 0.02

# A rank that is late in many places

# A rank's causes stay apart if the largest has the first share of its waiting, or if they have the second together.
ONE_PLACE_SHARE = 0.5
FEW_PLACES_SHARE = 0.8
# Beside its largest cause, the rest of a rank's small delays is told if it has this share of the waiting.
MIN_REMAINDER_SHARE = 0.25
# A rank is slower everywhere if this share of its work is slowed by this share of its mean slowdown.
EVERYWHERE_WORK_SHARE = 0.7
EVERYWHERE_SLOWDOWN_SHARE = 0.5
# That takes this many places. Two are better told one by one.
MIN_PLACES_FOR_EVERYWHERE = 3

# Spreading work evenly

# If the other ranks spend under this share of the late ranks' time in a function, it is an extra task and not data.
EXTRA_TASK_SHARE = 0.03

# Ranks that are off their cores

# Time off the core is lost to other processes if the rank waited for a core for this share of it. Otherwise it slept.
MIN_PREEMPTED_SHARE = 0.7
# Where that wait is not known, the rank counts as preempted unless its other threads ran for this share of the time.
# It may then have slept until they were done.
MAX_OTHER_THREADS_SHARE = 0.1
# A rank that loses this share of the run is mentioned.
NOTABLE_OFF_CORE_SHARE = 0.05
# Lost cores explain the waiting if the time lost is this share of the mean rank's waiting.
OFF_CORE_EXPLAINS_SHARE = 0.5

# Ranks that share a core or a GPU

# A rank may get this many times less than its fair share: the kernel may put three ranks on one core, one on another.
UNEVEN_PLACEMENT = 1.5
# A time slice is a scheduler tick on most kernels. A GPU's slices are shorter.
TIME_SLICE_NS = 4e6
# Even a rank with a core of its own loses it for a few slices now and then.
BRIEF_STALL_NS = 3 * TIME_SLICE_NS
# A rare preemption can last this long.
LONG_STALL_NS = 100e6
# Something that happens this many times is no rare preemption.
MIN_REPEATS = 5
# Time slicing is ruled out if this share of the excess is in occurrences that are too long for it.
BEYOND_SLICES_SHARE = 0.75
# Work is undisturbed if this quantile of its delays is below this share of its length.
UNREST_QUANTILE = 0.9
QUIET_SHARE = 0.03
# A delay stands out from undisturbed work if it is this many times that quantile.
STANDS_OUT_FACTOR = 10
# A rank's steady slowdown is this quantile of its slowdowns: time slicing spares some occurrences.
STEADY_SLOWDOWN_QUANTILE = 0.1
# Sharing caches and hyperthreads slows one rank by less than this factor.
MAX_SHARING_SLOWDOWN = 1.5
# Ranks that take turns on a core slow each other's work on it by less than this factor.
MAX_CACHE_SHARING_SLOWDOWN = 1.25
# Shares of a GPU are only roughly equal. What is left of a kernel's excess must be this share of what sharing explains.
MIN_EXCESS_BEYOND_SHARING = 0.75
# On a shared GPU, a round trip waits for its turn. So only a rank that makes this many times as many is to blame.
MORE_ROUND_TRIPS_FACTOR = 2
