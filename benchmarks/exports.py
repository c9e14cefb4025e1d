"""Measure the size of each export of a small and a large simulated run, and the time to write and to draw it.

    python -m benchmarks.exports [FOLDER] [--against COMMIT]

FOLDER keeps the exports, and a screenshot of each page. With --against, the large page is also drawn in turns with
that commit's page of 1,024 generated ranks.
"""

import argparse
import dataclasses
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import mpiprof
from benchmarks.large_merges import RunSize, generated_run
from benchmarks.measuring import Version, measure
from mpiprof.analysis.analysed import analysed_trace_of
from mpiprof.trace.call_paths import NO_PATH, CallPaths, Frame
from mpiprof.trace.events import RankTrace, Samples
from mpiprof.trace.sampling import Sampling
from tests.simulated_runs import result_of, with_communicators
from tests.simulation import patterns
from tests.simulation.cases import Case

CASES = (
    Case(pattern=patterns.ring, size=4, iterations=100, noise=1e6),
    Case(pattern=patterns.open_grid, size=1024, iterations=40, slow=(517,), noise=1e6),
)
LARGE_RUN = RunSize(ranks=1024, events=567_296)  # like the second case
DRAWING_TURNS = 5
FORMATS = ("html", "perfetto", "otf2")
COMMUNICATOR_COUNTS = (1000, 10_000, 100_000)
FUNCTIONS = 3000
SAMPLE_PERIOD_NS = 2_000_000


def with_call_paths(rank_traces: list[RankTrace]) -> list[RankTrace]:
    """Give the ranks samples all over a random call tree. Each rank has its own functions, so the tree is large."""
    random = np.random.default_rng(1)
    paths = CallPaths()
    for number in range(FUNCTIONS):
        caller = int(random.integers(number // 2, number)) if number else NO_PATH
        paths.extend(caller, Frame(f"app::Solver{number}::advance", "app", f"solver{number}.cpp", 10))
    sampled = []
    for rank_trace in rank_traces:
        calls = rank_trace.events.calls
        starts = np.arange(calls.start.min(), calls.end.max(), SAMPLE_PERIOD_NS)
        path = random.choice(random.integers(FUNCTIONS, size=20), len(starts))
        samples = Samples.of(start=starts, end=starts + SAMPLE_PERIOD_NS, path=path)
        events = dataclasses.replace(rank_trace.events, samples=samples, call_paths=paths)
        sampled.append(dataclasses.replace(rank_trace, events=events, sampling=Sampling.SAMPLED))
    return sampled


def seconds_to_draw(page_file: Path) -> float:
    """Open the page in a headless browser, time its drawing, and save a screenshot beside it."""
    with sync_playwright() as playwright:
        browser_path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=browser_path)
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        began = time.perf_counter()
        page.goto(page_file.absolute().as_uri())
        page.wait_for_selector("body[data-drawn]")
        seconds = time.perf_counter() - began
        page.screenshot(path=page_file.with_suffix(".png"), full_page=True)
        return seconds


def compare_drawing(page_file: Path, other: Version, folder: Path) -> None:
    """Print how long a page takes to draw, as a multiple of another version's page of as many ranks and events."""
    other_page = folder / f"{other.name}.html"
    measure(*other.command, "merge", generated_run(folder, LARGE_RUN), "--html", other_page)
    ratios = [seconds_to_draw(page_file) / seconds_to_draw(other_page) for _ in range(DRAWING_TURNS)]
    print(f"the large page draws in {statistics.median(ratios):.2f}x the time of {other.name}'s")


def size_mb(path: Path) -> float:
    """Return the size of a file, or of all files in a folder."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6


def cpu_seconds_to_merge(path: Path) -> float:
    """Return the processor time of a merge, with that of the programs that it starts."""
    began = sum(os.times()[:4])
    mpiprof.merge(path, cache=False)
    return sum(os.times()[:4]) - began


def measure_communicators(folder: Path) -> None:
    """Print how the time of the OTF2 export grows with the number of communicators."""
    seconds = []
    for count in COMMUNICATOR_COUNTS:
        result = result_of([with_communicators(process, count) for process in CASES[0].processes()])
        began = time.process_time()
        mpiprof.export(result, otf2=folder / "communicators.otf2")
        seconds.append(time.process_time() - began)
        print(f"otf2 with {count:,} communicators: {seconds[-1]:.2f} s of CPU, {seconds[-1] / seconds[0]:.1f}x")


def measure_exports(case: Case, folder: Path) -> None:
    """Simulate the case, write each export into the folder, and print a line for each."""
    result = result_of(with_call_paths(case.processes()))
    tables = analysed_trace_of(result).trace.events.span_tables()
    event_count = sum(len(table) for table in tables.values())
    print(f"{case.size} ranks, {event_count:,} events")
    for export_format in FORMATS:
        path = folder / f"{case.size}.{export_format}"
        began = time.process_time()
        mpiprof.export(result, **{export_format: path})
        cpu_s = time.process_time() - began
        line = f"  {export_format:9}{size_mb(path):5.1f} MB, written in {cpu_s:.1f} s of CPU"
        if export_format == "otf2":
            line += f", merged again in {cpu_seconds_to_merge(path):.1f} s of CPU"
        if export_format == "html":
            line += f", drawn in {seconds_to_draw(path):.1f} s"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--against", metavar="COMMIT")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        for case in CASES:
            measure_exports(case, folder)
        if options.against:
            compare_drawing(folder / f"{LARGE_RUN.ranks}.html", Version.of_commit(options.against, folder), folder)
        measure_communicators(Path(scratch))


if __name__ == "__main__":
    main()
