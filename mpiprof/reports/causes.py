"""A cause in sentences: who is late where, what that costs, and what a fix would save."""

from dataclasses import dataclass

from mpiprof.reports.training import effect_text, is_mostly_hidden, lateness_text
from mpiprof.results.code import code_text
from mpiprof.results.timeline import (
    Cause,
    DelayPattern,
    MainLoop,
    Phase,
    Remedy,
    Spread,
    TimelineSummary,
    gpu_operation_text,
)
from mpiprof.results.training import Training
from mpiprof.wording import duration, ranks_phrase, shortened

_MOST_HOSTS_NAMED = 3
_MOST_LIBRARY_CALLS = 2
_NEGLIGIBLE_RATIO = 1000  # a time that is this many times shorter than another is called none
_EACH_STEP_SHARE = 0.95  # a rank that is late in this share of the steps is late in each, as far as noise lets us tell
_MUCH_MORE = 1.25  # a second kind of fix is mentioned if it saves this many times as much
_MOST_OF_THE_RUN = 0.8  # a main loop that is shorter is told apart from the run

# The answer is short. It leads with this many causes, and adds this many that are worth this share of the run.
_MOST_LEADING = 2
_MOST_FURTHER = 2
_LEAST_SHARE_TOLD = 0.02
_LEAST_SHARE_OF_ONE_OFF = 0.05  # from here on, a cost outside a balanced loop is part of the answer


@dataclass(frozen=True)
class RunSize:
    """What a cause is measured against."""

    elapsed_s: float
    rank_count: int
    main_loop: MainLoop | None = None
    training: Training | None = None
    has_gpus: bool = False

    @classmethod
    def of(cls, timeline: TimelineSummary) -> "RunSize":
        return cls(
            timeline.elapsed_s, len(timeline.per_rank), timeline.main_loop, timeline.training, bool(timeline.gpu)
        )

    @property
    def short_loop(self) -> MainLoop | None:
        """The main loop, if much of the run lies outside it."""
        loop = self.main_loop
        return loop if loop and loop.elapsed_s < _MOST_OF_THE_RUN * self.elapsed_s else None

    def share_of(self, cause: Cause) -> float:
        """Return what a cause is worth, as a share of the main loop, or of the run if it lies outside the loop."""
        whole_s = self.main_loop.elapsed_s if self.main_loop and cause.phase is Phase.MAIN_LOOP else self.elapsed_s
        gains = [gain for gain in (cause.predicted_gain_s, cause.rebalanced_gain_s) if gain is not None]
        return max(gains, default=cause.wait_caused_s / self.rank_count) / whole_s


def leading_causes(timeline: TimelineSummary) -> list[Cause]:
    """Return the causes that the answer opens with."""
    size = RunSize.of(timeline)
    if timeline.causes:
        first, *others = timeline.causes
        return [first, *(cause for cause in others if size.share_of(cause) >= _LEAST_SHARE_TOLD)][:_MOST_LEADING]
    one_off = [cause for cause in timeline.minor_causes if cause.phase in (Phase.START_UP, Phase.TEAR_DOWN)]
    return [cause for cause in one_off if size.share_of(cause) >= _LEAST_SHARE_OF_ONE_OFF][:_MOST_LEADING]


def leading_cause_texts(timeline: TimelineSummary) -> list[str]:
    """Return a paragraph for each cause that the answer opens with."""
    size = RunSize.of(timeline)
    causes = leading_causes(timeline)
    if not causes:
        return []
    first, *others = causes
    opening = [cause_text(first, size)]
    if timeline.causes:
        opening += _even_work_everywhere(timeline)
    return ["\n".join(opening), *(cause_text(cause, size, again=cause.ranks == first.ranks) for cause in others)]


def _even_work_everywhere(timeline: TimelineSummary) -> list[str]:
    """Return a sentence on rebalancing, if that would mend more than the first cause. Uneven data slows much code."""
    first = timeline.causes[0]
    gain_s = timeline.what_if.rebalanced_gain_s
    if first.remedy is not Remedy.REBALANCE or gain_s is None or gain_s <= _MUCH_MORE * (first.rebalanced_gain_s or 0):
        return []
    return [f"Even work in all the code would save about {duration(gain_s)}."]


def minor_cause_texts(timeline: TimelineSummary, details: bool = True) -> list[str]:
    """Return each cause that does not lead the answer on one line. Without `details`, only the notable ones."""
    size = RunSize.of(timeline)
    leading = leading_causes(timeline)
    further = [cause for cause in (*timeline.causes, *timeline.minor_causes) if cause not in leading]
    if not details:
        further = [cause for cause in further if size.share_of(cause) >= _LEAST_SHARE_TOLD][:_MOST_FURTHER]
    return [cause_text(cause, size).replace("\n", " ") for cause in further]


def cause_text(cause: Cause, size: RunSize, again: bool = False) -> str:
    """Return a cause with a line for each thought. With `again`, the same ranks have just been named."""
    if cause.whole_program:
        return _late_program_text(cause, size)
    is_in_training_step = size.training is not None and cause.phase is Phase.MAIN_LOOP
    if size.training and size.main_loop and is_in_training_step:
        lines = [f"{_who(cause)} {lateness_text(cause, size.main_loop, size.training)}"]
        lines.append(effect_text(cause, size.training, size.has_gpus))
    else:
        lines = [f"{_who(cause)} {_is_late(cause, size.main_loop, again)}.", _cost(cause)]
    if cause.spread is Spread.EVERYWHERE and not (is_in_training_step and cause.thread_blocks_ratio):
        lines.append("That points to a slow node or core, or to more data.")
    if cause.code and not cause.code.certain:
        noun = "sample" if cause.code.samples == 1 else "samples"
        lines.append(f"The function is a guess from {cause.code.samples} {noun}; a longer run would tell.")
    gain = _gain(cause, size)
    if gain and is_in_training_step and size.has_gpus and is_mostly_hidden(cause):
        gain += " Most of the delay is hidden behind communication and other work."
    return "\n".join(filter(None, [*lines, gain, cause.advice]))


def _late_program_text(cause: Cause, size: RunSize) -> str:
    """Return the cause of a program that makes the other programs of its job wait."""
    when = {Phase.START_UP: " at start-up", Phase.TEAR_DOWN: " after the main loop"}
    steps = when.get(cause.phase or Phase.MAIN_LOOP) or _in_which_steps(cause, size.main_loop)
    place = f", much of it in {_place(cause)}" if (cause.code and cause.code.certain) or cause.kernel else ""
    lines = [
        f"The program {cause.program} ({ranks_phrase(cause.ranks)}) is late{steps}.",
        f"It works {duration(cause.time_s)} against the other programs' {duration(cause.others_s)}{place}, "
        f"and makes them wait {duration(cause.wait_caused_s)} in all.",
    ]
    gain_s = cause.predicted_gain_s
    if gain_s is not None and gain_s >= size.elapsed_s / _NEGLIGIBLE_RATIO:
        saving = f"about {duration(gain_s)} of {duration(size.elapsed_s)}"
        lines.append(f"If it kept up, with more ranks or faster code, that would save {saving}.")
    return "\n".join(lines)


def late_ranks_by_cause(timeline: TimelineSummary) -> list[list[int]]:
    """Return the ranks that a report marks as late. Ranks that only take turns at being late are not marked."""
    return [cause.ranks for cause in timeline.causes if cause.pattern is not DelayPattern.MOVING]


def _who(cause: Cause) -> str:
    who = ranks_phrase(cause.ranks).capitalize()
    if cause.program:
        return f"{who} (of {cause.program})"
    if not cause.hosts:
        return who
    more = ", ..." if len(cause.hosts) > _MOST_HOSTS_NAMED else ""
    return f"{who} (all of {', '.join(cause.hosts[:_MOST_HOSTS_NAMED])}{more})"


def _is_late(cause: Cause, loop: MainLoop | None, again: bool) -> str:
    """Return the first sentence's verb, place and time."""
    verb = "is" if len(cause.ranks) == 1 else "are"
    if again:
        verb += " also"
    steps = _in_which_steps(cause, loop)
    if cause.spread is Spread.EVERYWHERE:
        return f"{verb} slower everywhere{steps}"
    if cause.spread is Spread.MANY_PLACES:
        return f"{verb} a little late in many places{steps}"
    place = _place(cause)
    if cause.pattern is DelayPattern.MOVING:
        return f"take turns at being late in {place}"
    if cause.phase is Phase.TEAR_DOWN:
        return f"{verb} late after the main loop, in {place}"
    if cause.phase is Phase.START_UP or cause.pattern is DelayPattern.START_UP:
        return f"{verb} late at start-up, in {place}"
    if cause.pattern is DelayPattern.ONCE:
        return f"{verb} late once in {place}"
    if cause.pattern is DelayPattern.INTERMITTENT and not steps:
        return f"{verb} now and then late in {place}"
    return f"{verb} late in {place}{steps}"


def _in_which_steps(cause: Cause, loop: MainLoop | None) -> str:
    if loop is None or not cause.late_steps:
        return ""
    if cause.late_steps >= _EACH_STEP_SHARE * loop.iterations:
        return f", in each of {loop.iterations:,} steps"
    return f", in {cause.late_steps:,} of {loop.iterations:,} steps"


def _place(cause: Cause) -> str:
    inner = gpu_operation_text(cause)
    if cause.code:
        inner = code_text(cause.code)
    if cause.nvtx_range:
        return f"'{cause.region}', in {inner}" if inner else f"'{cause.region}'"
    return inner or cause.region


def _cost(cause: Cause) -> str:
    """Return the late ranks' time against the others', and the waiting that it causes."""
    is_one = len(cause.ranks) == 1
    they = "It" if is_one else "They"
    take = "takes" if is_one else "take"
    where = "for all work" if cause.spread else "there"
    if cause.pattern is DelayPattern.MOVING:
        times = f"each take {duration(cause.time_s - cause.others_s)} extra {where}"
    elif cause.others_s < cause.time_s / _NEGLIGIBLE_RATIO:
        times = f"{take} {duration(cause.time_s)} {where}, which the others do not spend"
    else:
        times = f"{take} {duration(cause.time_s)} {where} against the others' {duration(cause.others_s)}"

    doing = ""
    if cause.code and cause.os_call and cause.code.function == cause.os_call:
        doing = ", blocked"  # the first sentence has named the call
    elif cause.os_call and (cause.code or cause.nvtx_range):  # otherwise the region's own name says as much
        doing = f", blocked in {cause.os_call}"
    elif cause.code and cause.code.library_calls:
        doing = f", much of it in {' and '.join(map(shortened, cause.code.library_calls[:_MOST_LIBRARY_CALLS]))}"
    make = "makes" if is_one else "make"
    return f"{they} {times}{doing}, and {make} the others wait {duration(cause.wait_caused_s)} in all."


def _gain(cause: Cause, size: RunSize) -> str | None:
    """Return what the fix that fits the cause would save."""
    removed_s = cause.predicted_gain_s
    spread_s = cause.rebalanced_gain_s
    if removed_s is None:
        return None
    whole = duration(size.elapsed_s)
    if size.short_loop and cause.phase is Phase.MAIN_LOOP:
        whole = f"the loop's {duration(size.short_loop.elapsed_s)}"
    least_s = size.elapsed_s / _NEGLIGIBLE_RATIO
    if cause.remedy is Remedy.REBALANCE and spread_s is not None and spread_s >= least_s:
        return f"Even work would save about {duration(spread_s)} of {whole}."

    most_ranks_are_late = 2 * len(cause.ranks) > size.rank_count and cause.pattern is not DelayPattern.MOVING
    if removed_s < least_s:
        text = "Fixing it alone would save next to nothing."
    elif most_ranks_are_late:
        text = f"If they were as fast as the rest, that would save about {duration(removed_s)} of {whole}."
    elif cause.spread:
        text = f"At the others' speed, the run would save about {duration(removed_s)} of {whole}."
    else:
        text = f"Fixing it would save about {duration(removed_s)} of {whole}."
    if cause.next_slowest_rank is not None:
        text += f" Rank {cause.next_slowest_rank} is slow there too, which limits the saving."
    if spread_s is not None and spread_s > max(_MUCH_MORE * removed_s, least_s):
        text += f" Even work on all ranks would save about {duration(spread_s)}."
    return text
