"""From a cause's sentence to its code and its wait, and the page of a training job."""

import dataclasses

import pytest

import mpiprof as api
from mpiprof.results.result import merged_run_of
from mpiprof.results.run import Origin
from mpiprof.trace.call_paths import Frame
from tests.helpers.pages import NARROW, assert_readable_by_all, press, row_names, tab_to, text, tooltip, traces, view
from tests.helpers.paths import ROOT
from tests.helpers.sampled_runs import sampled_ranks
from tests.simulated_runs import result_of, run_program

HOSTILE = '</pre><img src=x onerror=alert(1)>%{x}&amp;"'


def with_run(result, **changes):
    merged = merged_run_of(result)
    return api.Result(dataclasses.replace(merged, run=dataclasses.replace(merged.run, **changes)))


def test_lammps_by_keyboard_from_the_sentence_to_the_function_and_its_wait(open_page):
    page = open_page(api.merge(ROOT / "examples/labs/recorded/slab"), width=NARROW)
    assert_readable_by_all(page)
    assert "Any log, report or core dump" in text(page, "header")

    tab_to(page, "[data-code-of='1']")
    press(page, "Enter")
    assert "Verlet::run → Neighbor::build → NPairHalfBinAtomonlyNewton::build" in text(page, "#code-of-1")
    assert text(page, "#flame-picked").startswith("NPairHalfBinAtomonlyNewton::build (liblammps.so.0): 409 ms")
    assert "on late rank 0, against 136 ms on the others" in text(page, "#flame-picked")

    tab_to(page, "#flame-search")
    page.keyboard.type("pairljcut::comp")
    press(page, "Enter")
    assert text(page, "#flame-found").startswith("1 found, with 1.25 s")
    tab_to(page, "#flame-window")
    press(page, "+")
    assert not any("Neighbor" in label for label in traces(page, "flame")[0]["text"])
    press(page, "0", "ArrowRight")
    assert text(page, "#flame-picked").startswith("Neighbor::build")

    tab_to(page, "#hotspots th:first-child button")
    press(page, "Enter")
    names = page.locator("#hotspots tbody button").all_text_contents()
    assert names[0].startswith("AtomVec")
    tab_to(page, "#hotspots th:last-child button")
    press(page, "Enter")
    assert text(page, "#hotspots tbody tr >> nth=0").startswith("PairLJCut::compute")

    # The neighbour lists are built in few steps, and their waits are several times as long as the usual one.
    waits_ms = []
    for cause in (0, 1):
        page.focus(f"[data-wait-of='{cause}']")
        press(page, "Enter")
        picked = text(page, "#timeline-picked")
        assert picked.startswith("Rank 1: wait in MPI_")
        waits_ms.append(float(picked.split(", ")[1].split(" ms")[0]))
    assert waits_ms[1] > 2 * waits_ms[0]


def test_source_and_function_names_stay_text(open_page, tmp_path):
    source = tmp_path / "solver.c"
    source.write_text("".join(f"line {number} {HOSTILE}\n" for number in range(1, 31)))
    force = Frame(f"force{HOSTILE}", "app", "solver.c", 12, folder=str(tmp_path))
    result = result_of(sampled_ranks(4, lambda rank: [((force,), 9 if rank == 1 else 3)]))
    page = open_page(with_run(result, started_s=source.stat().st_mtime))
    assert page.locator(".source > *").all_text_contents() == [f"line {number} {HOSTILE}" for number in range(7, 18)]
    assert page.locator(".source mark").get_attribute("data-line") == "12"
    page.click("#hotspots tbody button")
    assert HOSTILE in text(page, "#flame-picked")
    assert "2× the mean" in text(page, "#flame-picked")  # noqa: RUF001
    assert any(HOSTILE in label for label in page.locator("#flame .slicetext").all_text_contents())
    assert page.locator("img, a").count() == 0


def test_the_typical_wait_is_the_headlines_and_a_larger_gain_is_not_called_minor(open_page):
    def program(rank):
        """Rank 1 is late once for long at start-up, and a little in each step."""
        with rank.range("read"):
            rank.work(400e6 if rank.number == 1 else 1e6)
        yield from rank.collective("MPI_Barrier")
        for _ in range(30):
            with rank.range("solve"):
                rank.work(15e6 if rank.number == 1 else 10e6)
            yield from rank.collective("MPI_Allreduce")

    page = open_page(run_program(4, program))
    assert text(page, "h1").startswith("Rank 1 is late in 'solve'")
    assert text(page, ".further").startswith("One-off: Rank 1 is late at start-up, in 'read'")
    assert "does not grow with a longer run" in text(page, ".further")
    assert "wait in MPI_Allreduce, 5 ms" in text(page, "#timeline-picked")
    page.click(".further [data-wait-of]")
    assert "wait in MPI_Barrier, 399 ms" in text(page, "#timeline-picked")
    page.click("#show-focus")
    assert view(page)[0][0] > 400
    page.click("#show-all")
    for chart in ("heat", "timeline"):
        assert page.locator(f"#{chart} .annotation-text").all_text_contents() == ["start-up", "main loop"]


def test_a_training_job_shows_the_parts_of_its_step(open_page, recording):
    result = api.merge(recording("train-loader"))
    training = merged_run_of(result).timeline.training
    page = open_page(result, width=NARROW)
    assert_readable_by_all(page)
    assert result.causes[0].advice in page.inner_text("#answer")
    assert result.causes[0].advice not in page.inner_text("#next")
    (late,) = result.causes[0].ranks
    assert f"late: {late}" in row_names(page, "step-parts")
    bars = traces(page, "step-parts")
    assert sum(bar["x"][late] for bar in bars) == pytest.approx(1e3 * training.step_s)
    assert len({bar["marker"]["pattern"]["shape"] for bar in bars}) == len(bars)
    tab_to(page, "#step-parts")
    press(page, *["ArrowDown"] * (late + 1))
    assert tooltip(page, "step-parts") == f"rank {late}: input {1e3 * training.per_rank[late].input_s:.3g} ms"

    # The hosts run ahead of their GPUs, which must not make a rank's time longer than the step.
    step, busiest, *_ = traces(page, "pacing")
    assert all(busy <= whole for busy, whole in zip(busiest["y"], step["y"], strict=True))
    assert len(step["y"]) == merged_run_of(result).timeline.main_loop.iterations
    tab_to(page, "#pacing")
    press(page, "ArrowRight", "ArrowRight", "ArrowRight")
    assert text(page, "#pacing-picked").startswith("Step 3: ")
    assert text(page, "#pacing-picked").endswith(f"Rank {late} is latest.")
    press(page, "Enter", "ArrowRight")
    assert page.evaluate("document.activeElement.id") == "timeline"


def test_the_page_of_a_pack_says_where_the_logs_are(open_page, recording):
    merged = merged_run_of(with_run(api.merge(recording("cpu-aborted")), origin=Origin.PACK))
    page = open_page(api.Result(merged), charts=False)
    assert "A pack holds no logs" in text(page, "#next")
