"""Trace each wait back to the work that caused it, and replay the run without that work.

In Scalasca's terms, a *wait state* is the symptom, and a *delay* is the excess work on another rank that causes it.

`wait_intervals` lists the wait states, and `delay_costs` charges each to its delays. `critical_path` follows the same
wait states back from the end of the run. `graph_nodes` and `dependencies` build the graph on which `replay` predicts
what removing a delay would gain: `cuts` says what is removed, and `graph_slabs` moves the nodes.
"""
