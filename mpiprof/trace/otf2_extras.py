"""What mpiprof's OTF2 export holds beyond OTF2's own records, so that it merges to the same result.

The export writes these and the reader reads them. Other tools show or ignore them. docs/exports.md describes them.
"""

CREATOR = "mpiprof"
FORMAT = 1

# The name of a property whose value is JSON. A process, a location and a calling context each have one.
FACTS = "MPIPROF::FACTS"
# The fields of a rank that are among its process's facts as they are.
RANK_FIELDS = ("cores", "cut_short", "has_scheduling", "preempted_ns", "bound_cpus", "program")

# An attribute is called by this prefix and the name of a column of `Events`. It is left out where it has the default.
ATTRIBUTE_PREFIX = "mpiprof::"
GPU_COLUMNS = ("thread", "kind", "stream", "launch", "size", "route", "to_host", "sms")
CALL_COLUMNS = ("bytes_read", "bytes_written")

# The tables of `Events` that get locations of their own, one for each thread, with the ends of those locations' names.
SAMPLE_TABLES = {"samples": "samples", "off_core": "off its core"}
SPAN_TABLES = {"os_calls": "OS calls", "cuda_allocations": "CUDA allocations"}
