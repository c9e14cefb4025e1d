"""Run one job at several sizes, or several times. Each run is an ordinary run, with a mark that names its study."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from mpiprof.config.job import Job, load_job
from mpiprof.config.site import load_site
from mpiprof.errors import MpiprofError
from mpiprof.launch import jobs
from mpiprof.launch.plan import Plan
from mpiprof.launch.schedulers.choice import scheduler_names
from mpiprof.run.folder import RunFolder
from mpiprof.run.study_record import StudyRecord
from mpiprof.workflows import submit

MOST_RUNS = 1000
_MUST_WAIT = "Here the runs of a study go one after another, so `submit` must wait for them."

# No placeholder has a comma, since a shell would expand {a,b} itself.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(?P<content>ranks\W[^{}]*|ranks|\d+ *\* *ranks|each:[^{}]*)\}")
_MULTIPLE = re.compile(r"ranks(?: *\* *(?P<after>\d{1,18}))?|(?P<before>\d{1,18}) *\* *ranks", re.ASCII)


@dataclass(frozen=True)
class StudyOptions:
    """The flags of `submit` that make a study."""

    sizes: Sequence[int | None]  # None: the job file's or the allocation's number of ranks
    nodes: Sequence[int] = ()  # one number for each size, or one for the largest
    repeats: int = 1
    weak: bool = False
    in_turn: bool = False


class StudyLauncher:
    """Starts the runs of a study. A size that is refused or fails does not keep the others from running."""

    def __init__(self, options: submit.Options, study: StudyOptions, notify: Callable[[str], None]) -> None:
        if len(study.sizes) * study.repeats > MOST_RUNS:
            raise MpiprofError(f"A study may have at most {MOST_RUNS:,} runs.")
        self._study = study
        self._notify = notify
        self._notes: set[str] = set()
        self._of_sizes = options_of_sizes(options, study)
        self._record: StudyRecord | None = None
        self.folders: list[RunFolder] = []
        self.refusals: dict[int | None, MpiprofError] = {}  # by size

    def plans(self) -> list[Plan]:
        """Plan one run of each size, and start nothing."""
        return [submit.prepare(options, self._notify_once)[0] for options in self._of_sizes]

    def start_all(self, may_wait: bool) -> Iterator[tuple[RunFolder, bool]]:
        """Start each run, and yield its folder and whether it must end before the next begins.

        The sizes take turns, so that the repeats of one size do not all meet the same load on the machine.
        """
        for _ in range(self._study.repeats):
            for index, size in enumerate(self._study.sizes):
                if size in self.refusals:
                    continue
                try:
                    plan, environment = submit.prepare(self._of_sizes[index], self._notify_once)
                    in_turn = self._study.in_turn or not plan.scheduler.queues()
                    if in_turn and not may_wait:
                        raise MpiprofError(_MUST_WAIT, fix="Leave out --detach.")
                    folder = submit.start(plan, environment)
                except MpiprofError as error:
                    self.refusals[size] = error
                else:
                    self._note_start(folder, plan)
                    yield folder, in_turn

    def cancel(self) -> None:
        """Ask every run that has not ended to stop."""
        for folder in self.folders:
            if folder.job_facts().exit_status is None:
                jobs.cancel(folder)

    def _note_start(self, folder: RunFolder, plan: Plan) -> None:
        self.folders.append(folder)
        self._record = self._record or StudyRecord(folder.path.name, self._study.weak)
        try:
            self._record.write(folder.path)
        except OSError as error:  # the job runs already, and must still be followed
            self._notify_once(f"Cannot mark the runs as one study: {error.strerror}.")
        if plan.request.piped_input:
            # A pipe can be read only once, so the later runs read this run's copy.
            self._of_sizes = [replace(options, stdin=str(folder.stdin)) for options in self._of_sizes]

    def _notify_once(self, note: str) -> None:
        if note not in self._notes:
            self._notes.add(note)
            self._notify(note)


def options_of_sizes(options: submit.Options, study: StudyOptions) -> list[submit.Options]:
    """Return the options of a run of each size."""
    job = options.job
    if isinstance(job, str):
        site = load_site(options.site, options.site_file, scheduler_names())
        job = load_job(job, options.arguments, site.python_for_scripts)
    sizes = [size for size in study.sizes if size]
    if not sizes:
        return [replace(options, nodes=study.nodes[0] if study.nodes else None)]

    def of_size(index: int, nodes: int | None) -> submit.Options:
        def filled(text: str) -> str:
            return fill_in_size(text, sizes, index)

        sized = replace(options, ranks=sizes[index], nodes=nodes, stdin=options.stdin and filled(options.stdin))
        if job is None:
            return replace(sized, arguments=tuple(map(filled, options.arguments)))
        env = {name: filled(value) for name, value in job.env.items()}
        stdin = job.stdin and filled(job.stdin)
        return replace(sized, job=replace(job, command=tuple(map(filled, job.command)), env=env, stdin=stdin))

    return [of_size(index, nodes) for index, nodes in enumerate(_nodes_of_sizes(sizes, study.nodes, job))]


def _nodes_of_sizes(sizes: Sequence[int], nodes: Sequence[int], job: Job | None) -> Sequence[int | None]:
    """Return each size's nodes. Where one number is given, the other sizes fill their nodes as densely."""
    if len(nodes) == len(sizes):
        return nodes
    if len(nodes) > 1:
        raise MpiprofError(f"--nodes has {len(nodes)} numbers, and --ranks has {len(sizes)}. Give one, or as many.")
    if nodes:
        ranks_per_node = math.ceil(max(sizes) / nodes[0])
    elif job and job.nodes:
        ranks_per_node = math.ceil((job.ranks or max(sizes)) / job.nodes)
    else:
        return [None] * len(sizes)
    return [math.ceil(size / ranks_per_node) for size in sizes]


def fill_in_size(text: str, sizes: Sequence[int], index: int) -> str:
    """Replace {ranks}, {ranks*N} and {each:A:B:C} with their values at one of the sizes."""

    def value_of(placeholder: re.Match[str]) -> str:
        content = placeholder["content"]
        if content.startswith("each:"):
            values = content.split(":")[1:]
            if len(values) != len(sizes):
                raise MpiprofError(f"{placeholder[0]} needs a value for each of the {len(sizes)} sizes in --ranks.")
            return values[index]
        multiple = _MULTIPLE.fullmatch(content)
        if multiple is None:
            raise MpiprofError(
                f"{placeholder[0]} is no placeholder of a study.",
                fix="Write {ranks}, a multiple such as {ranks*100}, or a value for each size: {each:100:126:159}.",
            )
        return str(sizes[index] * int(multiple["after"] or multiple["before"] or 1))

    return _PLACEHOLDER.sub(value_of, text)
