"""Say why a cause or a hotspot has no function, file or line, and what would give it one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mpiprof.analysis.code.sampled_ranks import has_sampling, instrumented_ranks, ranks_with_blind_samples
from mpiprof.analysis.thresholds import profile as thresholds
from mpiprof.results.profile import Profile
from mpiprof.results.timeline import Cause
from mpiprof.trace.merged import Trace
from mpiprof.trace.sampling import HOW_TO_ALLOW_SAMPLING, ModuleSymbols, Sampling
from mpiprof.wording import ranks_phrase, shortened

_MOST_WARNINGS = 3

# Each follows "Rank 1 has" or "Ranks 0-3 have".
_WHY_NO_SAMPLES = {
    Sampling.NOT_ASKED: "no samples, so no function is named: use mpiprof submit --sample, or nsys --sample=cpu.",
    Sampling.NOT_ALLOWED: f"no samples, since the node does not allow them. {HOW_TO_ALLOW_SAMPLING}",
    Sampling.NONE_RECORDED: "no samples, so no function is named: the run was too short, or its export left them out.",
    Sampling.LOST: "no samples, since nsys's report is lost, so no function is named: record the run again.",
    Sampling.NO_PYTHON_FRAMES: (
        "no Python stacks, so no Python function is named: use mpiprof submit, or nsys --python-sampling=true "
        "and an export with --include-json=true."
    ),
}
# Each follows a module's name. {lacks} is what the report lacks as a result.
_WHY_NO_SYMBOLS = {
    ModuleSymbols.LINES: "has debug information for only part of its code, so {lacks}: compile every file with -g.",
    ModuleSymbols.NO_DEBUG_INFO: "has no debug information, so {lacks}: rebuild it with -g added to its flags.",
    ModuleSymbols.STRIPPED: "is stripped, so {lacks}: rebuild it with -g and without -s, or install its debug symbols.",
    ModuleSymbols.NO_LOAD_ADDRESS: "was loaded at an unknown address, so {lacks}: mpiprof submit records the address.",
    ModuleSymbols.UNREADABLE: "cannot be read on this machine, so {lacks}: merge once on the machine where it ran.",
    ModuleSymbols.ABSENT: "is not on this machine, so {lacks}: merge or pack the run on a machine that has it.",
    ModuleSymbols.CHANGED: "has changed since the run, so {lacks}: put that build back, or record the run again.",
}
_NO_FUNCTIONS = "some of its functions have no names"
_NO_LINES = "its lines are unknown"


def missing_name_warnings(
    trace: Trace, profile: Profile, causes: Sequence[Cause], minor_causes: Sequence[Cause], elapsed_s: float
) -> list[str]:
    """Return a warning for each reason why a cause on the host, or a large hotspot, lacks a name."""
    least_wait_s = thresholds.NOTABLE_MINOR_CAUSE_SHARE * elapsed_s * trace.size
    notable = causes or [cause for cause in minor_causes if cause.wait_caused_s >= least_wait_s]
    on_host = [cause for cause in notable if _needs_code(cause)]
    if notable and not on_host:  # a range, a kernel or a call already says where to look
        return []
    if instrumented_ranks(trace).all():  # the tool has named all that the user had it measure
        return []

    without_python = [index for index, rank in enumerate(trace.ranks) if rank.sampling is Sampling.NO_PYTHON_FRAMES]
    if without_python and not _is_in_compiled_program(trace, profile, on_host):
        return _about_sampling(trace, without_python)

    if blind := trace.numbers(ranks_with_blind_samples(trace)):
        warnings = [f"The samples of {ranks_phrase(blind)} are bare addresses, and name no function: record again."]
    else:
        warnings = _about_causes_without_code(trace, profile, [cause for cause in on_host if cause.code is None])
    for module, lacks in _modules_without_names(profile, on_host).items():
        warnings.append(_about_module(trace, module, lacks))
    return warnings[:_MOST_WARNINGS]


def _needs_code(cause: Cause) -> bool:
    """Whether a cause is work on the host that no NVTX range names."""
    is_host_work = cause.code is not None or cause.calls_around is not None
    return is_host_work and cause.nvtx_range is None


def _is_in_compiled_program(trace: Trace, profile: Profile, causes: Sequence[Cause]) -> bool:
    """Whether the causes, or else the first hotspot, lie in compiled code of the program's own.

    If Python only drives such code, its stacks would not name anything better.
    """
    if causes:
        return all(cause.code is not None and cause.code.module in trace.modules for cause in causes)
    return all(hotspot.module in trace.modules for hotspot in profile.hotspots[:1])


def _about_causes_without_code(trace: Trace, profile: Profile, causes: Sequence[Cause]) -> list[str]:
    """Explain why the samples name no function for these causes. One reason is enough, so the first cause decides."""
    if not causes:
        return []
    cause = causes[0]
    unsampled = [rank for rank in range(trace.size) if not has_sampling(trace, rank)]
    late_ranks = set(cause.ranks)
    is_late_rank_unsampled = not late_ranks.isdisjoint(trace.numbers(unsampled))
    has_sampled_peer = not late_ranks.issuperset(profile.sampled_ranks)
    if unsampled and (is_late_rank_unsampled or not has_sampled_peer):
        return _about_sampling(trace, unsampled)

    who = ranks_phrase(cause.ranks)
    if _samples_expected(profile, cause) < thresholds.FEW_SAMPLES:
        return [f"Too few samples fall in the delay of {who} to name a function: run longer, or sample more often."]
    return [f"No one function holds the delay of {who}: compare the ranks in the call tree, with --details."]


def _samples_expected(profile: Profile, cause: Cause) -> float:
    """Return how many samples a cause's excess would get, at the rate at which the run's work was sampled."""
    if not profile.sampled_s:
        return 0
    samples_per_s = profile.sample_count / (profile.sampled_s * len(profile.sampled_ranks))
    return samples_per_s * (cause.time_s - cause.others_s) * len(cause.ranks)


def _about_sampling(trace: Trace, ranks: Iterable[int]) -> list[str]:
    """Explain what these ranks' samples lack. Ranks with the same reason share a sentence."""
    ranks_by_reason = defaultdict(list)
    for rank in ranks:
        ranks_by_reason[trace.ranks[rank].sampling].append(trace.ranks[rank].number)
    # Where the run asked for samples and the node refused, the reading of the run has already given this advice.
    if any(warning.endswith(HOW_TO_ALLOW_SAMPLING) for warning in trace.warnings):
        ranks_by_reason.pop(Sampling.NOT_ALLOWED, None)
    return [
        f"{ranks_phrase(numbers).capitalize()} {'has' if len(numbers) == 1 else 'have'} {_WHY_NO_SAMPLES[reason]}"
        for reason, numbers in ranks_by_reason.items()
    ]


def _modules_without_names(profile: Profile, causes: Sequence[Cause]) -> dict[str | None, str]:
    """Return the modules whose missing symbols matter, the causes' first, each with what it lacks."""
    lacks: dict[str | None, str] = {}
    for code in (cause.code for cause in causes if cause.code):
        if code.function is None:
            lacks[code.module] = _NO_FUNCTIONS
        elif code.file is None or code.line is None:
            lacks.setdefault(code.module, _NO_LINES)
    least_s = thresholds.UNNAMED_CODE_SHARE * (profile.sampled_s or 0)
    for hotspot in profile.hotspots:
        if hotspot.function is None and hotspot.mean_s >= least_s:
            lacks[hotspot.module] = _NO_FUNCTIONS
    return lacks


def _about_module(trace: Trace, module: str | None, lacks: str) -> str:
    if module is None:
        return f"The report does not say which binary the sampled code is in, so {lacks}: record with mpiprof submit."
    symbols = trace.modules.get(module)
    if symbols is None:  # symbols are looked up only for the program's own modules
        return f"The report has no debug information for {shortened(module)}, so {lacks}."
    return f"{shortened(module)} {_WHY_NO_SYMBOLS[symbols].format(lacks=lacks)}"
