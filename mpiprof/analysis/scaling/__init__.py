"""Say how runs at several sizes scale, and what stops them.

Start at `study`. `measured_run` reduces each run to its figures, with the parts of its time from `breakdown`. `pop`
makes POP's efficiencies, `limits` finds the parts that lose time, and `extrapolation` looks beyond the largest size.
"""
