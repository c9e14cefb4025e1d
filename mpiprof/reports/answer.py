"""The result's answer in sentences."""

from typing import Any

from mpiprof.trace.wording import duration, ranks_phrase

Facts = dict[str, Any]


def headline(result: Facts) -> list[str]:
    """Paragraphs, the most important first."""
    # The calls that a job hung in have no length, so any finding is only about the time before.
    caveat = (
        f"The trace stops before the run's end. What follows is about the {duration(result['elapsed_s'])} "
        "up to there, and does not explain a hang or a crash."
    )
    return [caveat] * result["cut_short"] + _findings(result)


def _findings(result: Facts) -> list[str]:
    verdict, wait = result["verdict"], result["wait_share"]
    if verdict == "unknown":
        return [f"No verdict. {result['reason']}"]
    if result["causes"]:
        return [cause_text(cause, result) for cause in result["causes"]]
    if verdict == "imbalanced":
        return [f"The mean rank waits for {wait:.0%} of the run. {result['reason']}"]
    if verdict == "balanced":
        return [
            f"The run is balanced: the mean rank waits for {wait:.1%} of it, "
            f"and transfers take {result['transfer_share']:.1%}."
        ]
    top = max(result["operations"], key=lambda row: row["transfer_s"])
    size = f", {size_text(top)} at a time" if top["mean_bytes"] else ""
    return [
        f"The run is transfer-bound: moving data takes {result['transfer_share']:.0%} of it, most in "
        f"{top['name']}{size}. No rank is late. Send less, send less often, or overlap it with work."
    ]


def cause_text(cause: Facts, result: Facts) -> str:
    one = len(cause["ranks"]) == 1
    who = ranks_phrase(cause["ranks"]).capitalize()
    if cause["hosts"]:
        who += f" (all of {', '.join(cause['hosts'][:3])}{', ...' if len(cause['hosts']) > 3 else ''})"
    is_late = {
        "moving": "take turns at being late",
        "intermittent": f"{'is' if one else 'are'} now and then late",
        "once": f"{'is' if one else 'are'} late once",
        "start-up": f"{'is' if one else 'are'} late once, at start-up,",
    }.get(cause["pattern"], f"{'is' if one else 'are'} late")
    it = "It makes" if one else "They make"
    text = f"{who} {is_late} in {_place(cause)} ({_evidence(cause)}).\n"
    text += f"{it} the others wait {duration(cause['wait_caused_s'])} in all."
    if cause["predicted_gain_s"] is not None:
        saving = f"{duration(cause['predicted_gain_s'])} of {duration(result['elapsed_s'])}"
        if 2 * len(cause["ranks"]) > len(result["ranks"]["found"]) and cause["pattern"] != "moving":
            text += f"\nIf they were as fast as the rest, that would save about {saving}."
        else:
            text += f"\nFixing it would save about {saving}."
        if cause["next_slowest_rank"] is not None:
            text += f" Rank {cause['next_slowest_rank']} is slow there too, which limits the saving."
    return text


def _place(cause: Facts) -> str:
    if cause["nvtx_range"]:
        return f"'{cause['region']}'"
    return f"the kernel {cause['kernel']}" if cause["kernel"] else cause["region"]


def _evidence(cause: Facts) -> str:
    parts = []
    if cause["nvtx_range"]:
        labels = (("kernel", "kernel"), ("function", "function"), ("os_call", "blocked in"))
        parts = [f"{label} {cause[key]}" for key, label in labels if cause[key]][:1]
    time, others = cause["time_s"], cause["others_s"]
    if cause["pattern"] == "moving":
        return ", ".join([*parts, f"{duration(time - others)} extra for each"])
    if others < time / 1000:
        return ", ".join([*parts, f"{duration(time)}, which the others do not spend"])
    return ", ".join([*parts, f"{duration(time)} against the others' {duration(others)}"])


def size_text(operation: Facts) -> str:
    size = operation["mean_bytes"]
    if size is None:
        return "-"
    units = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
    unit, scale = next((pair for pair in units if size >= 0.9995 * pair[1]), ("B", 1))
    return f"{'>=' * operation['size_is_lower_bound']}{size / scale:.3g} {unit}"
