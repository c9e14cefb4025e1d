"""What the tests of PyTorch jobs share."""

from tests.helpers.needs import need_torchrun
from tests.helpers.paths import PROGRAMS, ROOT

EXAMPLE = ROOT / "examples/training/train.py"
FAULTS = PROGRAMS / "torch_faults.py"


def torchrun(mpiprof, *arguments):
    """Return a torchrun command. Its ranks will talk over loopback."""
    mpiprof.env |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return [need_torchrun(), *arguments]


def line_of(path, text):
    """Return the number of the last line of a file that has this text."""
    return max(number for number, line in enumerate(path.read_text().splitlines(), start=1) if text in line)


def calls_of(result, operation):
    return next(row["calls"] for row in result["operations"] if row["name"] == operation)


def check_slow_loader(result, rank):
    """Check that a result names the example's fault `loader`."""
    cause = result["causes"][0]
    assert cause["ranks"] == [rank]
    assert (cause["code"]["function"], cause["code"]["file"]) == ("read_sample", "train.py")
    assert cause["code"]["line"] == line_of(EXAMPLE, "time.sleep(self.read_s)")
