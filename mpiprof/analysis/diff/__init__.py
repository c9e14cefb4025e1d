"""Compare two runs, A and B, and tell a change from noise.

Start at `comparison`. It sets the runs' figures side by side with `single_runs`, `repeats`, `ncu_kernels` or
`sanitizer_findings`, each of which returns `Changes`. Then it asks `likeness` whether the runs can be compared at all,
and `causes` what became of A's causes. `noise` and `phases` hold the statistics, and `batched_run` their input.
"""
