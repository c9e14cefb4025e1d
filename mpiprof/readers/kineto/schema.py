"""The parts of a trace's JSON that mpiprof uses. The parser skips all other keys, and makes no objects for them."""

from msgspec import Raw, Struct, field


class Event(Struct, gc=False):
    """An entry of `traceEvents`. Times are microseconds."""

    ph: str = ""  # the phase: "X" for an event that has a duration
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0.0
    dur: float = 0.0
    args: Raw = Raw(b"{}")  # parsed only for the events that need it


class CudaArguments(Struct, gc=False):
    """The `args` of a call into CUDA, or of an operation on the GPU."""

    correlation: int = -1  # an operation has the same as the call that launched it
    device: int = -1
    context: int = 0
    stream: int = 0
    grid: tuple[int, ...] = ()
    bytes: int = -1


class CommunicationArguments(Struct, gc=False):
    """The `args` of an event of torch.distributed's. Which are present depends on PyTorch's version and options."""

    collective: str = field(default="", name="Collective name")
    group_name: str | int | None = field(default=None, name="Process Group Name")
    group_ranks: str | list[int] = field(default="", name="Process Group Ranks")  # a long list is cut short
    group_size: int | None = field(default=None, name="Group size")
    elements_in: int = field(default=-1, name="In msg nelems")
    elements_out: int = field(default=-1, name="Out msg nelems")
    dtype: str = ""
    source: int = field(default=-1, name="Src Rank")  # both are numbered in the world
    destination: int = field(default=-1, name="Dst Rank")
    # With record_shapes=True, each of these has an entry for each of an operator's arguments.
    input_shapes: list[object] = field(default_factory=list, name="Input Dims")
    input_types: list[object] = field(default_factory=list, name="Input type")
    input_values: list[object] = field(default_factory=list, name="Concrete Inputs")


class Device(Struct):
    """A GPU that the process could see."""

    id: int = -1
    multiprocessors: int = field(default=-1, name="numSms")


class ProcessGroup(Struct):
    """A group to which the rank belonged when the capture began."""

    name: str | int = field(default="", name="pg_name")
    backends: str = field(default="", name="backend_config")  # such as "cpu:gloo,cuda:nccl"
    size: int | None = field(default=None, name="pg_size")
    ranks: list[int] | None = None


class DistributedInfo(Struct):
    """What torch.distributed knew. A trace lacks it if the capture began before init_process_group."""

    rank: int | None = None
    world_size: int | None = None
    groups: list[ProcessGroup] = field(default_factory=list, name="pg_config")


class Document(Struct):
    """The whole file."""

    events: list[Event] = field(name="traceEvents")
    base_time_ns: int = field(default=0, name="baseTimeNanoseconds")  # older traces count from 1970
    host: str | None = field(default=None, name="host_name")
    devices: list[Device] = field(default_factory=list, name="deviceProperties")
    distributed: DistributedInfo = field(default_factory=DistributedInfo, name="distributedInfo")
