"""When a trace counts as a training job's, and how its steps are told."""

# A second thread runs the backward pass if it launches this share of the kernels. It usually launches over half, and
# fewer where most layers are frozen or the optimizer goes through the parameters one by one.
MIN_BACKWARD_KERNEL_SHARE = 0.02
# An optimizer launches at most this many other kernels in a row, as when it clips the gradients. A layer has more.
MAX_KERNELS_INSIDE_OPTIMIZER = 12
# PyTorch's own marks are no chance, so this many steps make a loop. A capture of three steps is common.
MIN_STEPS = 2
# A step counts if the chosen part of the run holds this share of it, since the figures of a step are about all of it.
MIN_WHOLE_STEP_SHARE = 0.9
# A part of the step is named as the place of a delay if it holds this share of the excess.
PART_HOLDS_EXCESS_SHARE = 0.5
# Ranks are named together if they have this share of the read-backs of the rank with most.
SIMILAR_READ_BACKS_SHARE = 0.7
# A late rank's kernels have more data if they have this many times the thread blocks of the other ranks' kernels.
MORE_DATA_BLOCKS_FACTOR = 1.05
# Neither a shared GPU nor chance explains slow kernels on a rank that launches this many times the thread blocks.
FAR_MORE_BLOCKS_FACTOR = 1.25
# A stage of a pipeline exchanges messages with at most this many ranks: the stage before it, and the one after.
NEIGHBOURS_OF_A_STAGE = 2
# A gain is believed only from this share of the time that the mean rank waits for its cause.
MIN_GAIN_SHARE_OF_WAIT = 0.1
