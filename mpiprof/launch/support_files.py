"""The run folder's support/: what job.sh and the ranks load.

It is copied at submission, so that upgrading mpiprof cannot change a job that is in the queue.
"""

import shutil

from mpiprof.launch.environment import Environment
from mpiprof.launch.plan import Plan
from mpiprof.launch.tools import mpi_f08


def write_support(plan: Plan, environment: Environment) -> None:
    support = plan.run_folder / "support"
    # copyfile: an installation may be read-only, and the copies must not be.
    for source, target in (("launch/support", support), ("inrank", support / "python/sitecustomize")):
        target.mkdir(parents=True)
        for file in (plan.package / source).iterdir():
            if file.is_file():
                shutil.copyfile(file, target / file.name)
    if plan.site.container:
        return
    if plan.nsys and plan.program.f08_bindings:
        mpi_f08.write_traceable_copy(plan.program.f08_bindings, plan.program.linked, support / "fortran/lib")
    # AddressSanitizer refuses to start after a preloaded library, so a script, which may run one, gets none unasked.
    plain = plan.tool == "none" and plan.program.kind == "compiled" and "libasan" not in " ".join(plan.program.linked)
    compiler = environment.which("gcc") or environment.which("cc")  # Cray's cc would link MPI in
    if (plan.has_profiler or plain) and compiler and " " not in str(support):  # LD_PRELOAD cannot hold a space
        code = support / "endings.c"
        environment.output(compiler, "-shared", "-fPIC", "-o", str(code.with_suffix(".so")), str(code))
