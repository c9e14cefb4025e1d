"""Thresholds for the dumps of PyTorch's flight recorder."""

# Seconds. The ranks of a healthy job also have pending calls, and their dumps are from slightly different moments.
# So dumps that mpiprof has asked for show a hang only if no rank has queued or finished a call for this long.
LEAST_SILENCE_S = 2

# Seconds. The same, where there is no suspect. All ranks may then be in the long kernels before a collective.
LEAST_UNEXPLAINED_SILENCE_S = 30

# Seconds. A dump is from another run if all its calls lie this far outside those of most dumps. Hosts' clocks differ
# by less, and a restarted job takes longer to get to its first collective.
OTHER_RUN_GAP_S = 10
