"""When a size scales well, what counts as a limit, and how far a study is extrapolated."""

# A size is worth its cores if it keeps this efficiency against the smallest size.
WANTED_EFFICIENCY = 0.7

# The problem seems to grow with the ranks if a rank's work falls more slowly than the ranks to this power. The power is
# 0 under ideal weak scaling, and 1 under ideal strong scaling.
WEAK_WORK_POWER = 0.25

# --- Time slicing ---

# Ranks that share cores are timed well enough if one of them sleeps in its own work for this share of the run. Time
# slicing can then have stretched only the rest.
ASLEEP_SHARE = 0.8
# A run is spoiled if other processes kept a rank off its core for this share of the run. A loss of that size alone
# would bring a program that scales perfectly close to the wanted efficiency.
SPOILING_OFF_CORE_SHARE = 0.2

# --- Limits ---

# Single runs differ by about this share by chance, so a size that loses less has no limit worth naming.
MIN_LOST_SHARE = 0.1
# A part is listed if it loses this share of the run.
MIN_LIMIT_SHARE = 0.005
# A range, or work without a name, holds functions and kernels. It is named in their place only if it loses this many
# times as much as any of them, or as any operation.
COARSE_PART_FACTOR = 2
# All code is slower if the function that loses most is stretched by at most this many times the stretch of the other
# functions together, and those have this share of the work. With less, they have too few samples to tell.
ALIKE_STRETCH_FACTOR = 1.5
MIN_OTHER_WORK_SHARE = 0.15

# --- Warnings ---

# Repeats whose longest is this share longer than their shortest make the figures rough.
WIDE_RANGE_SHARE = 0.2
# The main loop gets a figure of its own if its efficiency is this much above that of the whole run.
LOOP_EFFICIENCY_GAP = 0.1

# --- Extrapolation ---

# The overhead, which is the lost time over the ideal time, is taken to grow as a power of the ranks. Under strong
# scaling the power is 1/3 for halos in three dimensions, 1 for serial work (Amdahl's law), and 2 for a cost that grows
# with the ranks. Under weak scaling it is near 0 for a tree, and 1 for a cost that grows with the ranks. These are the
# least, the likely and the greatest power, for when too few sizes show it.
STRONG_POWERS = (1 / 3, 1.0, 2.0)
WEAK_POWERS = (0.05, 0.5, 1.0)
# A power that was fitted to the sizes lies between these, and may be wrong by this much.
FITTED_POWER_BOUNDS = (0.05, 3.0)
FITTED_POWER_ERROR = 0.5
# An efficiency is uncertain by this share of itself, or by half the range of its repeats if that is more.
EFFICIENCY_ERROR_SHARE = 0.05
# Nothing is said of sizes beyond this many times the largest one, where new limits will have appeared.
REACH_FACTOR = 8
