"""Write small OTF2 archives with the records that Score-P writes. This shares no code with mpiprof's export."""

import contextlib

import otf2
from otf2 import CollectiveOp, GroupType, Paradigm, RegionRole

TICKS_PER_MS = 2_500_000  # like a processor's counter, so that ticks are not nanoseconds
FIRST_TICK = 7 * 10**15
UNDEFINED = NO_ROOT = 2**32 - 1


class Thread:
    """One location. `now` is in milliseconds, and the records are written at that time."""

    def __init__(self, archive, location):
        self.archive = archive
        self.location = location
        self.now = 0.0

    @property
    def tick(self):
        return FIRST_TICK + round(self.now * TICKS_PER_MS)

    def write(self, record, *fields):
        getattr(self.archive.writer.event_writer_from_location(self.location), record)(self.tick, *fields)

    @contextlib.contextmanager
    def inside(self, region):
        self.write("enter", region)
        yield
        self.write("leave", region)

    def work(self, function, ms):
        with self.inside(self.archive.function(function)):
            self.now += ms

    def call(self, name, *records, until=None):
        """Make an MPI call that ends 2 us after the time `until`, with these records at its end."""
        with self.inside(self.archive.mpi(name)):
            self.now = max(self.now, until or 0) + 0.002
            for record in records:
                self.write(*record)


class Archive:
    """An archive that is being written. `ranks` are the main threads."""

    def __init__(self, writer, size, ranks_per_host):
        self.writer = writer
        self.define = define = writer.definitions
        machine = define.system_tree_node("Linux", class_name="machine")
        self.ranks = []
        for rank in reversed(range(size)):  # so that no number of a definition is a rank
            node = define.system_tree_node(f"node{rank // ranks_per_host}", class_name="node", parent=machine)
            process = define.location_group(f"MPI Rank {rank}", system_tree_parent=node)
            self.ranks.insert(0, Thread(self, define.location("Master thread", group=process)))
        locations = [rank.location for rank in self.ranks]
        for paradigm in (Paradigm.MEASUREMENT_SYSTEM, Paradigm.MPI):
            define.group("", group_type=GroupType.COMM_LOCATIONS, paradigm=paradigm, members=locations)
        self.comm("Process x Threads CPU Locations", range(size), Paradigm.MEASUREMENT_SYSTEM)
        self.world = self.comm("MPI_COMM_WORLD", range(size))
        for name in ("MPI_Probe", "MPI_Iprobe", "MPI_Test"):  # Score-P defines all that it would record
            self.mpi(name)

    def comm(self, name, members, paradigm=Paradigm.MPI):
        group = self.define.group(name, group_type=GroupType.COMM_GROUP, paradigm=paradigm, members=list(members))
        return self.define.comm(name, group=group)

    def intercommunicator(self, *groups):
        numbers = [self.comm(f"group {members}", members).group._ref for members in groups]

        class InterComm(otf2.definitions.Comm):
            """The package's own class for this fails when it is written."""

            _ref_name = "comm"

            def write(self, writer, _):
                writer.write_inter_comm(self._ref, 0, *numbers, UNDEFINED, otf2.CommFlag.NONE)

        return self.define.comms.create("bridge", group=self.world.group, _type=InterComm)

    def thread(self, rank, name, **kind):
        return Thread(self, self.define.location(name, group=self.ranks[rank].location.group, **kind))

    def mpi(self, name):
        return self.define.region(name, paradigm=Paradigm.MPI, source_file="MPI")

    def function(self, name):
        line = 10 * len(name)
        return self.define.region(
            f"void {name}(int)", paradigm=Paradigm.COMPILER, source_file="/src/app.c", begin_line_number=line
        )

    def marked(self, name):
        return self.define.region(name, paradigm=Paradigm.USER, region_role=RegionRole.CODE)

    def collective(self, name="MPI_Allreduce", threads=None, comm=None, root=NO_ROOT, sizes=lambda _: (32, 32)):
        """Let the threads meet. `sizes` gives the bytes sent and received for each rank of the communicator."""
        threads = threads or self.ranks
        last = max(thread.now for thread in threads)
        operation = getattr(CollectiveOp, name.removeprefix("MPI_").upper(), CollectiveOp.CREATE_HANDLE)
        for number, thread in enumerate(threads):
            thread.call(name, ("mpi_collective_end", operation, comm or self.world, root, *sizes(number)), until=last)


@contextlib.contextmanager
def score_p_archive(folder, size=4, ranks_per_host=4, finalizes=True):
    """Write folder/traces.otf2. Each rank is inside `main`, between MPI_Init and MPI_Finalize."""
    with otf2.writer.open(str(folder), timer_resolution=1000 * TICKS_PER_MS) as writer:
        writer.creator = "Score-P 8.4"
        archive = Archive(writer, size, ranks_per_host)
        for rank in archive.ranks:
            rank.write("enter", archive.function("main"))
        archive.collective("MPI_Init", sizes=lambda _: (0, 0))
        yield archive
        if finalizes:
            archive.collective("MPI_Finalize", sizes=lambda _: (0, 0))
            for rank in archive.ranks:
                rank.write("leave", archive.function("main"))


def late_in_solve(archive, steps=10):
    """Rank 2 takes 30 ms in `solve` in each step, and the others 10 ms."""
    for _ in range(steps):
        for number, rank in enumerate(archive.ranks):
            rank.work("solve", 30 if number == 2 else 10)
        archive.collective()
