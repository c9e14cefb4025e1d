"""Read OTF2 archives: those of Score-P and EZTrace, and mpiprof's own export.

In OTF2's words, a *location* is a thread or a GPU stream, and a *region* is a function or a marked piece of code. A
*visit* lasts from a region's Enter record to its Leave record. Other records, such as a send, lie inside visits.
"""
