"""Real logs and save files of compute-sanitizer, as they are and as users and crashes leave them."""

import io
import itertools
import random
import shutil

import pytest

import mpiprof as api
from mpiprof.readers.sanitizer.tally import MOST_FAULTS
from mpiprof.readers.sanitizer.text import lines_of, read_text
from tests.helpers.damage import damaged
from tests.helpers.gpu_diagnoses import JACOBI_BUGS, assert_finds_jacobi_bug
from tests.helpers.sanitizer_findings import checked, marked, places

# cuda-memcheck's wording, with the places of gpu_errors.cu.
OLDEST = """========= CUDA-MEMCHECK
========= Program hit CUDA_ERROR_INVALID_VALUE (error 1) due to "invalid argument" on CUDA API call to cuMemGetAddressRange.
=========     Saved host backtrace up to driver entry point at error
=========     Host Frame:/usr/lib64/libcuda.so.1 (cuMemGetAddressRange + 0x18d) [0x1b2c3d]
=========     Host Frame:/opt/ompi/lib/libmca_common_cuda.so.40 (mca_common_cuda_is_gpu_buffer + 0x4f) [0x3b5f]
=========     Host Frame:./app (main + 0x90) [0x3a2b]
=========
========= Invalid __global__ write of size 4
=========     at 0x00000098 in /src/gpu_errors.cu:8:void grid::fill<float>(float*, int)
=========     by thread (255,0,0) in block (0,0,0)
=========     Address 0x7f2b0c600400 is out of bounds
=========     Device Frame:/src/gpu_errors.cu:8:void grid::fill<float>(float*, int) (void grid::fill<float>(float*, int) : 0x98)
=========     Saved host backtrace up to driver entry point at kernel launch time
=========     Host Frame:/usr/lib64/libcuda.so.1 (cuLaunchKernel + 0x2c5) [0x213a85]
=========     Host Frame:./app [0x3a2b]
=========
========= Program hit cudaErrorLaunchFailure (error 4) due to "unspecified launch failure" on CUDA API call to cudaFree.
=========     Saved host backtrace up to driver entry point at error
=========     Host Frame:./app [0x3a2b]
=========
========= ERROR SUMMARY: 3 errors
"""  # noqa: E501


@pytest.fixture
def logs(recording):
    return recording("sanitizer")


@pytest.mark.parametrize(
    ("case", "found", "noise", "incomplete"),
    [
        ("memcheck-clean", [], 96, []),
        ("memcheck-bad-write", [("Invalid __global__ write", "relax", 11, [2], 81)], 85, [0, 1, 2, 3]),
        ("racecheck", [("Race between write and read", "relax", 15, [1], 2)], 0, []),
        ("initcheck", [("Uninitialized __global__ memory read", "relax", 8, [3], 81284)], 0, []),
        ("jacobi-clean", [], 10, []),
        ("jacobi-nccl", [], 22, []),
    ],
)
def test_the_logs_of_whole_jobs(logs, case, found, noise, incomplete):
    result = checked(logs / case)
    assert (places(result), result["library_noise"], result["incomplete_ranks"]) == (found, noise, incomplete)
    assert result["verdict"] == ("errors" if found else "clean")


def test_each_bug_of_the_jacobi(logs):
    for bug in JACOBI_BUGS:
        assert_finds_jacobi_bug(checked(logs / f"jacobi-{bug}"), bug, rank=1)


@pytest.mark.parametrize(
    ("mistake", "kind", "kernel"),
    [
        ("callee", "Invalid __global__ write", "grid::fill<float>"),
        ("atomic", "Invalid __global__ atomic", "count"),
        ("misaligned", "Invalid __global__ read", "misread"),
        ("api", "cudaErrorInvalidDevice from cudaSetDevice", None),
        ("long-copy", "cudaErrorInvalidValue from cudaMemcpy", None),
        ("leak", "Leaked memory", None),
        ("unset", "Host API memory access error", None),
    ],
)
def test_a_mistake_is_one_finding_on_the_users_own_line(logs, mistake, kind, kernel):
    (finding,) = checked(logs / mistake)["findings"]
    assert [finding[key] for key in ("kind", "kernel", "file", "line")] == [
        kind,
        kernel,
        "gpu_errors.cu",
        marked(mistake),
    ]


def test_the_command_prints_the_finding_and_fails(mpiprof, logs):
    done = mpiprof("merge", logs / "nolines", status=3)
    assert done.stdout.startswith("Invalid __global__ write in grid::store<float>, called by kernel")
    assert "compile with -lineinfo" in done.stderr


def test_a_probe_is_harmless_only_from_a_library(logs):
    log = logs / "memcheck-clean/stencil.2.log"
    first, rest = log.read_text().split("========= \n", 1)
    hook = "=========         Host Frame: ucm_cuCtxSetFlags [0x1] in libucm.so.0\n"
    from_the_program = first.replace(
        "at error\n", f"at error\n{hook}=========         Host Frame: setup in app.c:7 [0x1] in app\n"
    )
    copy = first.replace("cuCtxSetFlags", "cuMemcpyAsync")  # MPI was given a bad buffer
    log.write_text("========= \n".join([from_the_program, copy.partition("\n")[2], rest]))
    found = {
        finding["kind"].split()[-1]: (finding["file"], finding["ranks"]) for finding in checked(log.parent)["findings"]
    }
    assert found == {"cuCtxSetFlags": ("app.c", [2]), "cuMemcpyAsync": ("stencil.py", [2])}


PLUG_IN = ["open_device in libvendor_transport.so", "dlopen in libc.so.6"]
MAIN = ["main in app", "__libc_start_main in libc.so.6"]
IN_SEND = ["uct_cuda_ipc_map in libuct_cuda.so.0", "PMPI_Send in libmpi.so.40", *MAIN]


@pytest.mark.parametrize(
    ("call", "error", "frames", "is_noise"),
    [
        ("cuStreamCreate", "INVALID_CONTEXT", [*PLUG_IN, "PMPI_Init in libvendor_mpi.so", *MAIN], True),
        ("cuPointerGetAttribute", "INVALID_VALUE", [*PLUG_IN, "MPI_Send in libvendor_mpi.so", *MAIN], True),
        ("cuPointerGetAttribute", "INVALID_VALUE", [*PLUG_IN, *MAIN], False),
        ("cuPointerGetAttribute", "INVALID_VALUE", ["my_sum in app", "MPI_Reduce in libmpi.so.40", *MAIN], False),
        ("cudaSetDevice", "INVALID_DEVICE", ["MPI_Init in app", *MAIN], False),  # the program's own wrapper
        ("cuIpcOpenMemHandle", "INVALID_VALUE", IN_SEND, False),
        ("cuIpcGetMemHandle", "INVALID_VALUE", IN_SEND, False),
        ("cuIpcOpenMemHandle", "PEER_ACCESS_UNSUPPORTED", IN_SEND, True),
        ("cuEventRecord", "INVALID_HANDLE", ["progress in libnccl.so.2", "start_thread in libc.so.6"], False),
    ],
)
def test_noise_is_told_by_what_was_called_from_where(call, error, frames, is_noise):
    lines = [f'Program hit CUDA_ERROR_{error} (error 1) due to "it" on CUDA API call to {call}.']
    lines += [f"        Host Frame: {frame.replace(' in ', ' [0x1] in ')}" for frame in frames]
    (log,) = read_text((f"========= {line}".encode() for line in [*lines, "", "ERROR SUMMARY: 1 error"]), "log")
    assert (log.noise, len(log.faults)) == ((1, 0) if is_noise else (0, 1))


def test_a_log_that_is_cut_anywhere_is_neither_clean_nor_guilty(logs):
    log = logs / "memcheck-clean/stencil.1.log"
    whole = log.read_bytes()
    anywhere = random.Random(1).sample(range(len(whole) - 10), 60)
    near_the_end = range(len(whole) - 220, len(whole) - 8, 9)
    for size in [0, 5, 30, *anywhere, *near_the_end]:
        (cut,) = read_text(lines_of(io.BytesIO(whole[:size])), "cut")
        assert cut.unfinished, size
        assert not cut.faults, size
    log.write_bytes(b"")
    assert [checked(log.parent)[key] for key in ("verdict", "incomplete_ranks")] == ["incomplete", [1]]
    log.unlink()
    assert checked(log.parent)["incomplete_ranks"] == [1]


@pytest.mark.parametrize(
    "text",
    [
        "Usage: compute-sanitizer [options] [your-program] [your-program-options]\n",
        "{none}========= COMPUTE-SANITIZER\n",
        "{abort}",
        "{nocuda}",
        "========= COMPUTE-SANITIZER\n========= Internal Sanitizer Error: didn't track the launch.\n{summary}",
        "{probes}========= ERROR SUMMARY: 7 errors were not printed. Use --print-limit option\n",
    ],
)
def test_what_only_looks_clean(logs, tmp_path, text):
    real = {name: next((logs / name).iterdir()).read_text() for name in ("none", "abort", "nocuda")}
    real |= {"summary": real["none"].partition("\n")[2], "probes": (logs / "memcheck-clean/stencil.0.log").read_text()}
    (tmp_path / "out").write_text(text.format(**real))
    result = checked(tmp_path / "out")
    assert result["verdict"] == "incomplete"
    assert result["reasons"]


def test_errors_that_only_the_summary_has_are_still_errors(tmp_path):
    (tmp_path / "out").write_text(
        "========= COMPUTE-SANITIZER\n========= Novel thing\n========= ERROR SUMMARY: 2 errors\n"
    )
    assert [finding["count"] for finding in checked(tmp_path / "out")["findings"]] == [2]


@pytest.mark.parametrize("name", ["out_r{rank}", "job77-{rank}.err", "node1.{pid}.txt"])
def test_logs_of_any_name_among_the_programs_output(logs, tmp_path, name):
    folder = tmp_path / "logs"
    folder.mkdir()
    programs_output = ["=" * 40 + "\n", "========= Results =========\n", "step 1 \xe9\n", "no line break: "]
    for rank in range(4):
        lines = (logs / f"memcheck-bad-write/stencil.{rank}.log").read_text().splitlines()
        mixed = "".join(f"{output}{line}\r\n" for output, line in zip(itertools.cycle(programs_output), lines))
        (folder / name.format(rank=rank, pid=40_000 + rank)).write_text("x\n" * 9999 + mixed, "latin-1")
    assert places(checked(folder)) == [("Invalid __global__ write", "relax", 11, [2], 81)]


@pytest.mark.parametrize("label", ["{:2}: ", "[1,{}]<stdout>:", "[{}] "])
def test_one_file_in_which_the_launcher_labelled_the_ranks(logs, tmp_path, label):
    lines_by_rank = [(logs / f"initcheck/stencil.{rank}.log").read_text().splitlines() for rank in range(4)]
    interleaved = []
    for turn in itertools.zip_longest(*lines_by_rank):
        interleaved += [label.format(rank) + line for rank, line in enumerate(turn) if line]
    (tmp_path / "slurm-4711.out").write_text("\n".join(interleaved))
    together = checked(tmp_path / "slurm-4711.out")
    apart = checked(logs / "initcheck")
    assert places(together) == places(apart)
    del together["findings"], apart["findings"]  # each finding names its log
    assert together == apart


def test_without_labels_no_rank_is_guessed(logs, tmp_path):
    assert places(checked(logs / "other/tagged.out"))[0][3] == [1]
    (tmp_path / "all").write_text("".join(log.read_text() for log in sorted((logs / "racecheck").iterdir())))
    result = api.merge(tmp_path / "all")
    assert result.sanitizer_findings.ranks[0] == []
    assert "mixes 4 processes" in result.warnings[0]


def test_the_same_bug_in_each_ranks_own_copy_is_one_finding(logs):
    text = (logs / "racecheck/stencil.1.log").read_text()
    (logs / "racecheck/stencil.3.log").write_text(text.replace("relax.1.cu", "relax.3.cu"))
    assert places(checked(logs / "racecheck")) == [("Race between write and read", "relax", 15, [1, 3], 4)]


def test_the_wording_of_cuda_memcheck(tmp_path):
    (tmp_path / "old").write_text(OLDEST)
    result = checked(tmp_path / "old")
    assert places(result) == [("Invalid __global__ write", "grid::fill<float>", 8, [0], 1)]
    assert (result["library_noise"], result["follow_on_errors"]) == (1, 1)


def test_a_save_file_without_the_tool_is_explained(logs, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(api.MpiprofError, match="MPIPROF_SANITIZER"):
        api.merge(logs / "other/race.save")


def test_xml(logs):
    assert [place[:3] for place in places(checked(logs / "other/callee.xml"))] == [
        ("Invalid __global__ write", "fill", marked("callee")),
        ("Leaked memory", None, marked("leak")),
    ]
    assert checked(logs / "other/race.1.xml")["findings"][0]["other_lines"] == [27]


def test_logs_beside_a_timeline_are_one_result(logs, recording):
    folder = recording("cpu-waitall")
    shutil.copytree(logs / "racecheck", folder, dirs_exist_ok=True)
    result = api.merge(folder).to_dict()
    assert (result["verdict"], result["sanitizer"]["verdict"]) == ("imbalanced", "errors")


def test_errors_at_endless_places_are_still_counted(logs):
    record = (logs / "atomic/gpu_errors.0.log").read_bytes().split(b"========= \n")[0].splitlines(True)[1:]
    (log,) = read_text((line.replace(b"cu:18", b"cu:%d" % n) for n in range(1500) for line in record), "long")
    assert len(log.faults) == MOST_FAULTS + 1
    assert sum(seen.count for seen in log.faults.values()) == 1500


def test_damaged_files_give_a_result_or_a_clear_error(logs, tmp_path):
    chance = random.Random(6)
    originals = [path.read_bytes()[-6000:] for path in sorted(logs.glob("*/*")) if path.suffix != ".save"]
    verdicts = set()
    for _ in range(400):
        (tmp_path / "fuzz.0.log").write_bytes(damaged(chance.choice([*originals, OLDEST.encode()]), chance))
        try:
            verdicts.add(checked(tmp_path / "fuzz.0.log")["verdict"])
        except api.MpiprofError as error:
            assert "is not a report" in str(error)
    assert verdicts >= {"errors", "incomplete"}
