"""Thresholds for pairing messages and collectives."""

# A wildcard receive may take a message that seems to be sent up to this long after the receive ended. So much clock
# error can remain after the clocks are aligned.
REMAINING_CLOCK_ERROR_NS = 500_000

# --- Captures that begin mid-run ---
# A shift is how many calls one rank's series of collectives is offset from another rank's.

# The shift is looked for within this many calls of where the hosts' own clocks put it. Each one tried costs a pass.
MAX_SHIFT_FROM_GUESS = 200

# A shift must pair at least this many calls, and this share of the rank's calls, unless a series is shorter than that.
# A few pairs can agree by chance.
MIN_PAIRED_CALLS = 5
MIN_PAIRED_SHARE = 0.25

# A shift is judged by at most this many pairs, which bounds the cost of trying it.
MAX_PAIRS_COMPARED = 2000

# Two series of equal length probably need no shift. They get one only if the scatter without it is more than this many
# times the scatter with it.
UNSHIFTED_SCATTER_FACTOR = 2

# --- Groups that are told apart by their times ---

# Calls count as overlapping if they miss each other by less than this. It allows for errors in the GPUs' times, and is
# still shorter than the usual distance between two collectives.
GROUP_CLOCK_ERROR_NS = 50_000

# A rank can be in a group although this share of the calls has no partner on it, as where a profiler dropped some.
MAX_UNWITNESSED_SHARE = 0.1

# Up to this many groups can take turns at one operation of one size on one stream. Each one tried costs a pass.
MAX_GROUPS_IN_TURN = 4

# A rank that misses no more than this share of the calls in each turn overlaps by chance, and does not take turns.
CHANCE_OVERLAP_SHARE = 0.5

# A rank that leaves this many times further from a call than any member does may be of another group, and gets a
# closer look. A member on another node is often that far too, so this alone rejects nobody.
FAR_EXIT_FACTOR = 3

# Two sets of ranks are separate groups if joining them makes their transfer times scatter this many times as much. For
# one group, joining can only take scatter away, apart from noise.
UNSTEADY_TRANSFER_FACTOR = 1.2

# A host's clock is found from series of at least this many calls, since a single difference cannot be checked.
MIN_CALLS_FOR_CLOCK = 2

# To find it, this many of a rank's longest series are compared with those of this many earlier ranks. That bounds the
# cost, and reaches the data-parallel partner in all but the widest layouts.
MAX_SERIES_FOR_CLOCK = 8
MAX_RANKS_FOR_CLOCK = 64

# Seconds in a second. Quartz clocks differ by less, so a steeper trend is noise.
MAX_GROUP_CLOCK_DRIFT = 2e-4
