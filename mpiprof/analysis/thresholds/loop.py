"""When a repeating part of a run counts as its main loop, and what counts as one step."""

# Fewer repeats than this can be chance.
MIN_STEPS = 5

# Finding the period

# A step has at most this many events, and the period is sought in this many events from the middle of the run.
MAX_EVENTS_IN_STEP = 1500
EVENTS_COMPARED = 12_000
# A call's own time counts this much beside the work before it. Waiting depends on other ranks, and so says less of
# this rank's rhythm, but a program that only communicates has nothing else.
CALL_TIME_WEIGHT = 0.02
# The best period must repeat this share of the work, or the run has no rhythm.
MIN_REPEATED_WORK_SHARE = 0.4
# The step is the shortest period that repeats these shares of the work and of the events that the best period does.
# A longer period always fits better, since it also repeats what happens only in every tenth step.
STEP_WORK_SHARE_OF_BEST = 0.35
STEP_EVENT_SHARE_OF_BEST = 0.6
# Up to this many such periods are phases of one step, if together they repeat this much more of the work.
MAX_PHASES_IN_STEP = 4
PHASES_WORK_GAIN = 0.25
# A period is several steps if its parts have the same events, and repeat this share of each other's work.
OWN_REPEAT_WORK_SHARE = 0.8

# Finding the steps

# An event marks the steps by its work if that is this many times the work before any like event in the step.
MARKER_WORK_FACTOR = 4
# A marker with less than this share of its usual work is a warm-up call.
MIN_MARKER_WORK_SHARE = 0.02
# Where the marker is absent for a while, another call stands in for it. That call must follow the marker's usual work
# over this factor, and come again within this many times a typical step's events.
STAND_IN_WORK_FACTOR = 3
STAND_IN_EVENTS_FACTOR = 4
# Any step has this share of the typical step's events. Unusual steps add events, and seldom leave any out.
MIN_STEP_EVENT_SHARE = 0.7
# A step this many times as long as all the middle ones holds a pause between the loop and what surrounds it.
PAUSE_FACTOR = 3
# Such a pause is looked for in this share of the steps at each end.
PAUSE_SEARCH_SHARE = 0.1
# An NVTX range is the step if it fills this share of the time from one of its starts to the next...
RANGE_FILLS_STEP_SHARE = 0.8
# ...and its loop lasts this share of the loop that the calls show.
RANGE_LOOP_SHARE = 0.8

# Time steps around a solver

# Runs of iterations are a solver's if no one length of run holds this share of the iterations.
MAX_SHARE_OF_ONE_RUN_LENGTH = 0.5
# The rest of a time step is much the same each time, so its period must repeat nearly all that the best period does.
OUTER_STEP_EVENT_SHARE_OF_BEST = 0.9
# The rest of a time step has this many times the events of one iteration. A rebuild of neighbour lists has fewer.
OUTER_STEP_EVENTS_FACTOR = 4

# Accepting the loop

# A step is regular up to this many times the median step, and regular steps must fill this share of the loop.
# Otherwise the calls repeat inside some larger step that was not found.
REGULAR_STEP_FACTOR = 8
MIN_REGULAR_SHARE = 0.3
# A loop that lasts this share of the window is the main loop.
MAIN_LOOP_TIME_SHARE = 0.7
# So is a shorter loop beside a long set-up, if it has this share of the events...
SHORT_LOOP_EVENT_SHARE = 0.6
# ...lasts this share of the window, and this share of it is work. A few calls in a row are no loop.
SHORT_LOOP_TIME_SHARE = 0.005
SHORT_LOOP_WORK_SHARE = 0.1
