"""All that a result shows, as one list that two results can be compared by."""

import numpy as np

from mpiprof.analysis.analysed import analysed_trace_of
from mpiprof.reports.html.charts import chart_data
from mpiprof.results.result import merged_run_of


def flattened(value):
    """Return all the keys and values in nested dicts, lists and arrays as one list."""
    if isinstance(value, dict):
        return flattened(list(value.items()))
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in flattened(item)]
    return [value]


def figures_and_charts(result):
    charts = chart_data(analysed_trace_of(result), merged_run_of(result).timeline)
    return flattened([result.to_dict(), charts])
