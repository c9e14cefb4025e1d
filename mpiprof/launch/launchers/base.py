"""What the job script needs to know of any launcher."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Launcher:
    """The command that starts the ranks."""

    name: str  # for the manifest: srun, openmpi, hydra, torchrun, or site for the site's own line
    line: str  # shell, up to the program
    rank_variables: tuple[str, ...]  # the first of these that is set holds the rank
    fix: str  # what `doctor` advises if the ranks do not form one world
    env: tuple[tuple[str, str], ...] = ()  # names and values of variables to export
    # For an MPMD job: the launcher's options for each program after the first.
    later_programs: tuple[str, ...] = ()
    # Shell, like `line`: a second launcher, which the first starts once on each node, inside the site's container.
    on_each_node: str = ""

    @property
    def rank_variable(self) -> str:
        """The variable from which a tool reads the rank.

        Where several variables may hold the rank, the rank's supervisor exports what it found as MPIPROF_RANK.
        """
        return self.rank_variables[0] if len(self.rank_variables) == 1 else "MPIPROF_RANK"
