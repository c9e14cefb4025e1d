"""Tell apart the runs whose reports share a folder, and give every trace its rank."""

import itertools
import logging
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from mpiprof.ingest.loading import LoadedReport
from mpiprof.trace.events import RankTrace

log = logging.getLogger(__name__)

_CLOCK_SLACK_NS = 2_000_000_000  # between hosts
_TRAILING_RANK = re.compile(r"([._-]+(rank|r)?)?\d*$")


@dataclass
class Run:
    """The reports of one run."""

    members: list[LoadedReport]
    unreadable: list[LoadedReport] = field(default_factory=list)

    @property
    def rank_traces(self) -> list[RankTrace]:
        return [rank_trace for member in self.members for rank_trace in member.rank_traces]

    @property
    def name(self) -> str:
        """What the reports' names have in common: `app` for app.rank0 and app.rank1."""
        stems = [member.report.stem for member in self.members]
        if len(stems) == 1:
            return stems[0]
        return _TRAILING_RANK.sub("", os.path.commonprefix(stems)) or stems[0]

    @property
    def is_whole(self) -> bool:
        """Whether no rank is known to be missing."""
        return len(self.rank_traces) >= _stated_size(self.rank_traces, None)

    @property
    def started_ns(self) -> int:
        return min(rank_trace.session[0] for rank_trace in self.rank_traces)


def process_key(rank_trace: RankTrace) -> Hashable:
    """Return what all copies and exports of one process's trace share, and no other process's trace has."""
    return rank_trace.host, rank_trace.pid, rank_trace.session, _stated_rank(rank_trace)


def split_into_runs(loaded: Sequence[LoadedReport]) -> list[Run]:
    """Group reports into runs. Reports are of one run if their ranks differ, and nothing shows that their times do."""
    readable = _without_shared_launcher_rank([report for report in loaded if report.rank_traces])
    readable.sort(key=lambda report: report.rank_traces[0].session)
    runs = [Run(group.members) for group in _join_simultaneous(_group_by_name(readable))]
    for report in loaded:
        if not report.rank_traces:
            for run in _runs_with_most_similar_names(report, runs):
                run.unreadable.append(report)
    for run in runs:
        log.debug("The run %s has %d readable reports", run.name, len(run.members))
    return runs


def _without_shared_launcher_rank(reports: list[LoadedReport]) -> list[LoadedReport]:
    """Forget the launcher's rank if it is all that the reports have, and the same in MPI processes that ran together.

    The variable is then not theirs. They have inherited it, as from a batch script, whose SLURM_PROCID is 0.
    """
    rank_traces = [rank_trace for report in reports for rank_trace in report.rank_traces]
    if len(rank_traces) < 2 or len({rank_trace.launcher_rank for rank_trace in rank_traces}) > 1:
        return reports
    if any(rank_trace.rank is not None or len(rank_trace.events.calls) == 0 for rank_trace in rank_traces):
        return reports
    sessions = sorted({rank_trace.session for rank_trace in rank_traces})
    if not any(_overlap(*pair, slack_ns=0) for pair in itertools.pairwise(sessions)):
        return reports
    return [
        replace(
            report, rank_traces=[replace(trace, launcher_rank=None, launcher_size=None) for trace in report.rank_traces]
        )
        for report in reports
    ]


class _Group:
    """Reports that are taken to be of one run so far."""

    def __init__(self, report: LoadedReport) -> None:
        self.members = [report]
        self._ranks = {_stated_rank(rank_trace) for rank_trace in report.rank_traces} - {None}
        self._processes = {process_key(rank_trace) for rank_trace in report.rank_traces if rank_trace.pid}
        self._world_sizes = {rank_trace.world_size for rank_trace in report.rank_traces} - {None}
        self._session_on_host = {rank_trace.host: rank_trace.session for rank_trace in report.rank_traces}

    def fits(self, other: "_Group", names_agree: bool) -> bool:
        """Return whether the two groups can be of one run.

        On a host that they share, their times must overlap. The clocks of different hosts may be far apart, so those
        are compared only if the reports' names give no reason to join them.
        """
        if self._ranks & other._ranks or len(self._world_sizes | other._world_sizes) > 1:
            return False
        if self._processes & other._processes:  # one is a copy of the other
            return False
        ours = self._session_on_host
        theirs = other._session_on_host
        shared_hosts = ours.keys() & theirs.keys()
        if shared_hosts:
            return all(_overlap(ours[host], theirs[host], slack_ns=0) for host in shared_hosts)
        if names_agree:
            return True
        their_first = next(iter(theirs.values()))
        return any(_overlap(session, their_first, _CLOCK_SLACK_NS) for session in ours.values())

    def absorb(self, other: "_Group") -> None:
        self.members += other.members
        self._ranks |= other._ranks
        self._processes |= other._processes
        self._world_sizes |= other._world_sizes
        for host, (start, end) in other._session_on_host.items():
            our_start, our_end = self._session_on_host.get(host, (start, end))
            self._session_on_host[host] = (min(start, our_start), max(end, our_end))


def _overlap(one: tuple[int, int], other: tuple[int, int], slack_ns: int) -> bool:
    return one[0] <= other[1] + slack_ns and other[0] <= one[1] + slack_ns


def _group_by_name(reports: Sequence[LoadedReport]) -> list[_Group]:
    """Group the reports whose names differ only in the rank. The reports come in the order of time."""
    groups_of_template: dict[str, list[_Group]] = defaultdict(list)
    for report in reports:
        new = _Group(report)
        templates = _name_templates(report)
        latest_first = (group for template in templates for group in reversed(groups_of_template[template]))
        home = next((group for group in latest_first if group.fits(new, names_agree=True)), None)
        if home:
            home.absorb(new)
        else:
            for template in templates:
                groups_of_template[template].append(new)
    # A group stands under each of its templates.
    return list(dict.fromkeys(group for groups in groups_of_template.values() for group in groups))


def _join_simultaneous(groups: Sequence[_Group]) -> list[_Group]:
    """Join groups that overlap in time. This is for names that share no template, such as those with a host and pid."""
    joined: list[_Group] = []
    for group in groups:
        home = next((earlier for earlier in joined if earlier.fits(group, names_agree=False)), None)
        if home:
            home.absorb(group)
        else:
            joined.append(group)
    return joined


def _name_templates(report: LoadedReport) -> list[str]:
    """Return the report's name with '#' for its rank, once for each number in the name that could be the rank."""
    stem = report.report.stem
    rank = _stated_rank(report.rank_traces[0])
    if rank is None or len(report.rank_traces) > 1:
        return [stem]
    numbers = [match for match in re.finditer(r"\d+", stem) if int(match[0]) == rank]
    return [stem[: number.start()] + "#" + stem[number.end() :] for number in reversed(numbers)] or [stem]


def _runs_with_most_similar_names(report: LoadedReport, runs: list[Run]) -> list[Run]:
    """Guess the run of an unreadable report from its name. If several runs fit equally well, return them all."""
    if len(runs) < 2:
        return runs

    def common_letters(other: LoadedReport) -> int:
        return len(os.path.commonprefix([report.report.stem, other.report.stem]))

    scores = [max(map(common_letters, run.members)) for run in runs]
    return [run for run, score in zip(runs, scores, strict=True) if score == max(scores)]


def _stated_rank(rank_trace: RankTrace) -> int | None:
    """Return the rank that the report gives. A world of one rank says nothing: a launcher may have started several."""
    if rank_trace.rank is not None and rank_trace.world_size != 1:
        return rank_trace.rank
    return rank_trace.launcher_rank


def with_ranks(run: Run, expected: int | None) -> tuple[list[RankTrace], int, list[str]]:
    """Return the run's traces with known and distinct ranks, the number of ranks that the run had, and warnings.

    `expected` is the number of ranks according to the run's manifest, if there is one.
    """
    rank_traces = run.rank_traces
    warnings = []
    ranks = _ranks_from_reports_or_names(run, expected)
    free_count = max(len(ranks), _stated_size(rank_traces, expected)) - len(set(ranks) - {None})
    if None in ranks and len(rank_traces) > 1 and free_count > 1:
        warnings.append("Nothing in some reports or their names gives the rank. They are numbered by host and GPU.")

    trace_of_rank: dict[int, RankTrace] = {}
    for rank_trace, rank in zip(rank_traces, _with_free_ranks(ranks, rank_traces), strict=True):
        if rank in trace_of_rank:
            warnings.append(f"{rank_trace.file} is left out: {trace_of_rank[rank].file} is rank {rank} too.")
        else:
            trace_of_rank[rank] = replace(rank_trace, rank=rank)
    size = max(max(trace_of_rank) + 1, _stated_size(rank_traces, expected))
    return list(trace_of_rank.values()), size, warnings


def _ranks_from_reports_or_names(run: Run, expected: int | None) -> list[int | None]:
    """Return the rank of each of the run's traces, where its report or the report's name gives it."""
    ranks = [_stated_rank(rank_trace) for rank_trace in run.rank_traces]
    if None not in ranks:
        return ranks
    in_names = _ranks_in_names(
        [member.report.stem for member in run.members], expected or _stated_size(run.rank_traces, None)
    )
    if in_names is None or len(in_names) != len(ranks):
        return ranks
    if any(rank not in (None, in_name) for rank, in_name in zip(ranks, in_names, strict=True)):
        return ranks  # the reports that know their ranks show that those numbers are something else
    log.debug("Taking the ranks that the reports do not give from their names")
    return [in_name if rank is None else rank for rank, in_name in zip(ranks, in_names, strict=True)]


def _ranks_in_names(stems: list[str], expected: int | None) -> list[int] | None:
    """Return the last number that differs in all names, unless it is too large for a rank, and so is a pid."""
    limit = expected or 2 * len(stems)
    numbers_from_last = [[int(digits) for digits in reversed(re.findall(r"\d+", stem))] for stem in stems]
    for numbers in zip(*numbers_from_last, strict=False):
        if len(set(numbers)) == len(stems) and max(numbers) < limit:
            return list(numbers)
    return None


def _with_free_ranks(ranks: list[int | None], rank_traces: Sequence[RankTrace]) -> list[int]:
    """Give the traces that have no rank the lowest free ones, in the order of their hosts and GPUs."""
    unknown = [index for index, rank in enumerate(ranks) if rank is None]
    unknown.sort(key=lambda index: _host_gpu_and_file(rank_traces[index]))
    free_ranks = sorted(set(range(len(ranks))) - set(ranks))
    given = dict(zip(unknown, free_ranks, strict=False))
    return [given[index] if rank is None else rank for index, rank in enumerate(ranks)]


def _host_gpu_and_file(rank_trace: RankTrace) -> tuple[str, str, str]:
    devices = rank_trace.events.gpu_ops.device
    gpu = rank_trace.events.names[devices[0]] if len(devices) and devices[0] >= 0 else ""
    return rank_trace.host, gpu, rank_trace.file


def _stated_size(rank_traces: Sequence[RankTrace], expected: int | None) -> int:
    """Return the number of ranks according to MPI, or else the manifest, or else the launcher, or 0."""
    world_sizes = [rank_trace.world_size or 0 for rank_trace in rank_traces if rank_trace.world_size not in (None, 1)]
    if world_sizes:
        return max(world_sizes)
    return expected or max(rank_trace.launcher_size or 0 for rank_trace in rank_traces)
