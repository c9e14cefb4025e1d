"""What runs inside a rank's Python.

The program's Python may lack mpiprof and may be as old as 3.8, so this package imports nothing else of
ours. It is copied into the run folder under the name `sitecustomize`, which Python imports at start-up.
"""

if __name__ == "sitecustomize":
    from .startup import start

    start()
