"""Read the JSON traces of torch.profiler, which its library Kineto writes.

`stream` parses a file in pieces, and `rows` keeps the events that matter as columns. `rank_trace` then has the other
modules turn those rows into one rank's events.
"""
