"""What runs inside a rank's Python.

The program's Python may lack mpiprof and may be as old as 3.8, so this package imports nothing else of
ours. It is copied into the run folder under the name `sitecustomize`, which Python imports at start-up.
startup.py then installs the parts that the job needs:

    recorder.py       the built-in recorder, for `--tool builtin`
    nsys_support.py   what nsys needs in order to see mpi4py's calls
    step_capture.py   collects only some steps of a PyTorch program
    failures.py       ends the job in order when one rank fails
    flight_recorder.py  dumps PyTorch's flight recorder
    holds.py          keeps a rank for a debugger

describe_mpi.py and describe_node.py are scripts that run alone.
"""

if __name__ == "sitecustomize":
    from .startup import start

    start()
