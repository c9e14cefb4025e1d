"""Give the samples that fall into Python's garbage collections to the collector, and not to the line that it struck."""

import numpy as np

from mpiprof.columnar.arrays import containing
from mpiprof.trace.call_paths import CallPaths, Frame
from mpiprof.trace.events import Samples, Spans

RANGE_NAME = "mpiprof: garbage collection"  # as inrank/garbage_collection.py marks a collection
_COLLECTOR = Frame("garbage collection", "gc")


def with_collections(samples: Samples, collections: Spans, paths: CallPaths) -> Samples:
    """Return the samples with one path for all collections, which are sorted and all on one thread."""
    if len(collections) == 0:
        return samples
    is_inside = containing(collections.start, collections.end, samples.start) >= 0
    is_inside &= samples.thread == collections.thread[0]
    return samples.but(path=np.where(is_inside, paths.add([_COLLECTOR]), samples.path))
