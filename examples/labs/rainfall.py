"""Lab 5. The mean rainfall of the wettest month. Each rank takes a month."""

from mpi4py import MPI

READINGS_MM = [[3.1, 0.4, 7.0], [1.2, 5.5], [], [0.8, 2.6, 4.4]]


def mean(readings: list[float]) -> float:
    return sum(readings) / len(readings)


comm = MPI.COMM_WORLD
wettest = comm.allreduce(mean(READINGS_MM[comm.rank % len(READINGS_MM)]), MPI.MAX)
if comm.rank == 0:
    print(f"{wettest:.1f} mm")
