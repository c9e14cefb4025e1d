"""What changed from run A to run B."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mpiprof.analysis.changes import Row, changes_between, changes_of_launches, changes_of_means
from mpiprof.analysis.result import Result, study_of
from mpiprof.errors import MpiprofError
from mpiprof.trace.wording import ranks_phrase

if TYPE_CHECKING:
    import pandas as pd

SCHEMA = 1
_GROWN = 3
Facts = dict[str, Any]
_TABLES = ("regions", "kernels", "operations", "efficiency")
_NOTHING: Facts = {
    **dict.fromkeys(("elapsed", "per_iteration", "scaling", "new_causes", "sanitizer")),
    **{key: [] for key in (*_TABLES, "predictions", "warnings")},
}


class Comparison:
    """Two runs compared. `to_dict()` is the JSON of `mpiprof diff`; the tables are its lists as DataFrames."""

    def __init__(self, content: Facts) -> None:
        self.verdict: str = content["verdict"]
        self.warnings: list[str] = content["warnings"]
        self._content = content

    def to_dict(self) -> Facts:
        return copy.deepcopy(self._content)

    def __repr__(self) -> str:
        return f"<mpiprof.Comparison: {self.verdict}>"

    def _frame(self, key: str) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._content[key])

    @property
    def regions(self) -> pd.DataFrame:
        return self._frame("regions")

    @property
    def kernels(self) -> pd.DataFrame:
        return self._frame("kernels")

    @property
    def operations(self) -> pd.DataFrame:
        return self._frame("operations")

    @property
    def efficiency(self) -> pd.DataFrame:
        return self._frame("efficiency")

    @property
    def predictions(self) -> pd.DataFrame:
        return self._frame("predictions")


def compare(before: Result, after: Result, least_noise: float = 0) -> Comparison:
    a, b, studies = before.to_dict(), after.to_dict(), (study_of(before), study_of(after))
    if studies[0] and studies[1]:
        found = changes_between((a, b), (studies[0], studies[1]), least_noise)
    elif a.get("kernels") and b.get("kernels"):
        found = changes_of_launches(a["kernels"], b["kernels"], least_noise)
    elif a.get("sanitizer") and b.get("sanitizer"):
        found = _findings(a["sanitizer"], b["sanitizer"])
    else:
        raise MpiprofError(
            f"A is {kind_of(a)} and B is {kind_of(b)}, so they have nothing to compare. "
            "Submit both with the same --tool."
        )
    return _comparison([a], [b], found)


def compare_repeats(before: Sequence[Facts], after: Sequence[Facts], least_noise: float = 0) -> Comparison:
    """Each side is the results of one program, the newest first."""
    for label, side in (("A", before), ("B", after)):
        for result in side:
            if "verdict" not in result or result["ranks"]["expected"] != side[0]["ranks"]["expected"]:
                raise MpiprofError(
                    f"For --repeats, {label} must hold only timelines with one number of ranks. "
                    f"Move {result['run']['name']} out of it."
                )
    return _comparison(before, after, changes_of_means(before, after, least_noise))


def _comparison(before: Sequence[Facts], after: Sequence[Facts], found: Facts) -> Comparison:
    content: Facts = {"schema": SCHEMA, "a": _about(before), "b": _about(after), "verdict": None, "reason": None}
    content |= copy.deepcopy(_NOTHING) | found
    sides = (("A", before), ("B", after))
    reasons = (_incomplete(label, run, named=len(side) > 1) for label, side in sides for run in side)
    if reason := next(filter(None, reasons), content["reason"]):
        content |= {"verdict": "unknown", "reason": reason}
        tables = (row for key in _TABLES for row in content[key])
        for row in filter(None, [content["elapsed"], content["per_iteration"], *tables]):
            row["verdict"] = "unknown"
    elif elapsed := content["elapsed"]:
        content |= {"verdict": elapsed["verdict"], **_causes(before[0], after[0], elapsed)}
        content["scaling"] = _scaling(elapsed, content["b"]["ranks"] / content["a"]["ranks"])
    return Comparison(content)


def _about(side: Sequence[Facts]) -> Facts:
    run = {key: side[0]["run"][key] for key in ("name", "folder", "region")}
    return run | {"ranks": side[0]["ranks"]["expected"], "verdict": side[0].get("verdict"), "runs": len(side)}


def kind_of(result: Facts) -> str:
    if "verdict" in result:
        return "a timeline"
    return (
        "a run of the sanitizer" if result.get("sanitizer") else "a run of ncu" if "kernels" in result else "no profile"
    )


def _incomplete(label: str, result: Facts, named: bool) -> str | None:
    """A run that crashed early is not a fast one."""
    run = f"{label} ({result['run']['name']})" if named else label
    if missing := result["ranks"]["missing"]:
        return f"{run} has no report of {ranks_phrase(missing)}."
    if result.get("cut_short"):
        return f"The trace of {run} stops before the run's end."
    if "verdict" in result and (failed := result["ranks"].get("failed")):
        return f"In {run}, the program failed on {ranks_phrase(failed)}."
    if result.get("elapsed_s") == 0:
        return f"{run} has no length."
    if label == "B" and (result.get("sanitizer") or {}).get("verdict") == "incomplete":
        return f"In B, {ranks_phrase(result['sanitizer']['incomplete_ranks'])} did not finish."
    return None


def _scaling(elapsed: Row, ratio: float) -> Facts | None:
    if ratio == 1:
        return None
    speed_up = elapsed["a_s"] / elapsed["b_s"]
    # Either efficiency is that of the larger run, against the smaller one.
    gained, grown = (speed_up, ratio) if ratio > 1 else (1 / speed_up, 1 / ratio)
    return {"speed_up": speed_up, "rank_ratio": ratio, "strong_efficiency": gained / grown, "weak_efficiency": gained}


def _causes(a: Facts, b: Facts, elapsed: Row) -> Facts:
    same_size = a["ranks"]["expected"] == b["ranks"]["expected"]

    def alike(cause: Facts, run: Facts) -> list[Facts]:
        others = [other for other in (*run["causes"], *run["minor_causes"]) if other["region"] == cause["region"]]
        anywhere = not same_size or cause["pattern"] == "moving"
        return [other for other in others if anywhere or set(other["ranks"]) & set(cause["ranks"])]

    def prediction(cause: Facts) -> Facts:
        left = sum(other["wait_caused_s"] for other in alike(cause, b))
        cleared = b["verdict"] != "unknown"
        return {key: cause[key] for key in ("ranks", "region", "predicted_gain_s", "wait_caused_s")} | {
            "achieved_gain_s": -elapsed["change_s"],
            "wait_caused_in_b_s": left if left or cleared else None,
        }

    def is_new(cause: Facts) -> bool:
        """Or so much larger that A had only a trace of it."""
        before = sum(other["wait_caused_s"] for other in alike(cause, a)) / a["ranks"]["expected"]
        return bool(cause["wait_caused_s"] / b["ranks"]["expected"] > _GROWN * before)

    predictions = [prediction(cause) for cause in a["causes"]] if same_size else []
    return {"predictions": predictions, "new_causes": list(filter(is_new, b["causes"]))}


def _findings(a: Facts, b: Facts) -> Facts:
    def place(finding: Facts) -> tuple[Any, ...]:
        """Without the line, which any edit above it moves."""
        return finding["kind"], finding["kernel"], finding["function"]

    new, gone = list(b["findings"]), list(a["findings"])
    for key in (lambda finding: (place(finding), finding["line"]), place):
        for finding in list(new):
            if twin := next((other for other in gone if key(other) == key(finding)), None):
                new.remove(finding)
                gone.remove(twin)
    doubt = "B did not run to its end, so it may not have got as far." if b["incomplete_ranks"] else ""
    return {
        "verdict": "worse" if new else "better" if gone and not doubt else "same",
        "sanitizer": {"new": new, "gone": gone, "remaining": [row for row in b["findings"] if row not in new]},
        "warnings": [f"A finding is gone only if B ran the same --check as A. {doubt}".strip()] * bool(gone),
    }
