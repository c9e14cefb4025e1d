"""What can be checked of the HTML report without a browser."""

import dataclasses
import os
import sys

import mpiprof as api
from mpiprof.analysis.analysed import analysed_trace_of
from mpiprof.reports.further_causes import further_causes
from mpiprof.reports.html import document, lanes
from mpiprof.reports.html.typical_waits import typical_wait
from mpiprof.reports.next_steps import Step, next_steps
from mpiprof.results.result import merged_run_of
from mpiprof.run.folder import RunFolder
from mpiprof.workflows import export as exporting
from mpiprof.workflows.results import save_results
from tests.helpers.comparisons import altered
from tests.helpers.exports import edit
from tests.helpers.paths import ROOT
from tests.simulated_runs import named, result_of, run_program
from tests.simulation.cases import Case


def test_no_step_names_a_command_that_would_refuse_the_folder_or_take_another_run(recording):
    def commands(result):
        return [step.command for step in next_steps(merged_run_of(result))]

    assert commands(api.merge(recording("cpu-aborted"))) == [None]
    folder = recording("gpu-kernel")
    assert commands(api.merge(folder))[0].startswith("mpiprof submit --tool ncu")
    assert commands(api.merge(folder))[-1] == f"mpiprof diff {folder} NEW_RUN"
    assert str(folder) not in commands(api.merge(sorted(folder.iterdir())))[-1]


def test_a_slow_copy_is_not_called_a_kernel(recording, mpiprof):
    folder = recording("gpu-kernel")
    columns = "start, end, deviceId, contextId, streamId, correlationId, globalPid"
    for path in folder.iterdir():
        edit(
            path,
            f"""DROP TABLE IF EXISTS CUPTI_ACTIVITY_KIND_MEMCPY;
            CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY AS SELECT {columns} FROM CUPTI_ACTIVITY_KIND_KERNEL;
            DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL""",
        )
    assert "the GPU copy memcpy" in " ".join(mpiprof("merge", folder).stdout.split())
    step = next_steps(merged_run_of(api.merge(folder)))[0]
    assert ("copied more data" in step.text, step.command) == (True, None)


def test_the_next_step_fits_the_run():
    packed = merged_run_of(api.merge(ROOT / "examples/labs/recorded/before"))
    assert next_steps(packed)[0] == Step("See what limits react.", "mpiprof drill RUN_FOLDER")
    processes = Case().processes()
    whole = merged_run_of(result_of(processes))
    inside = dataclasses.replace(whole, run=dataclasses.replace(whole.run, region="main loop"))
    assert next_steps(inside)[-1].command.endswith(" --region 'main loop'")
    assert not any(step.command for step in next_steps(merged_run_of(result_of(processes[:3], expected=4))))


def test_the_largest_page_is_under_15_mb():
    """Each part at its limit, in base64, with Plotly and 2 MB for the rest."""
    raw = 6 * lanes.MOST_EVENTS + 20 * lanes.MOST_MESSAGES + 20 * lanes.MOST_PATH_STEPS + 6 * lanes.MOST_CELLS
    assert raw * 4 / 3 + exporting.page.find_plotly().stat().st_size + 2e6 < 15e6


def test_a_page_that_fails_costs_submit_only_a_note(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(exporting, "chart_data", lambda *_: 1 / 0)
    save_results(RunFolder(tmp_path), named("solve"))
    assert "No report.html was written. Drawing it failed: ZeroDivisionError" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "plotly", None)
    save_results(RunFolder(tmp_path), named("solve"))
    assert "pip install plotly" in capsys.readouterr().err
    assert os.listdir(tmp_path) == ["result.json"]


def test_the_first_view_is_not_cut_by_the_end_of_the_run():
    def program(rank):
        """The middle one of the costly waits is the last iteration's."""
        for delay in (1, 1, 30, 1, 28, 1, 1, 29):
            with rank.range("compute"):
                rank.work(10e6 + delay * 1e6 if rank.number == 1 else 10e6)
            yield from rank.collective("MPI_Barrier")

    analysed = analysed_trace_of(run_program(2, program))
    begin, end, late, *_ = typical_wait(analysed, step_ns=0)
    assert analysed.extent[0] < begin < end < analysed.extent[1]
    assert late == 1


def test_a_cause_with_a_larger_gain_than_the_first_is_not_called_minor():
    result = named("solve")
    (first,) = result.causes
    others = [
        dataclasses.replace(first, region=region, predicted_gain_s=gain_s, rebalanced_gain_s=gain_s)
        for region, gain_s in (("large", 1.0), ("small", 0.001))
    ]
    timeline = merged_run_of(altered(result, "timeline", minor_causes=others)).timeline
    assert [further.label for further in further_causes(timeline)] == ["Also", "Minor"]


def test_only_long_names_are_wrapped_and_lose_nothing():
    assert document._breakable("1,024 in I/O & a::b") == "1,024 in I/O &amp; a::b"
    assert document._breakable("in Integrator::advance<Particle>") == "in Integrator::<wbr>advance&lt;<wbr>Particle&gt;"
    assert document._breakable("x" * 130).split("<wbr>") == ["x" * 60, "x" * 60, "x" * 10]
