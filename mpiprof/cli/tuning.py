"""Settings of the interpreter that suit a merge. A command may make them; the Python API must not."""

import atexit
import gc
import os


def tune_for_merging() -> None:
    """Before NumPy is imported, and after any job has been started, which would inherit the variable."""
    # NumPy's BLAS would start a thread for each core of a login node, and nothing here uses it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrays make no cycles, and searching the libraries' objects for some takes a tenth of a short merge.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
