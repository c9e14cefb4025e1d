// NVTX ranges in C. Rank 1 takes longer to assemble.
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

int main(int argc, char** argv) {
    int rank;
    double residual = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 10; step++) {
        nvtxRangePushA("assemble");
        usleep(rank == 1 ? 40000 : 2000);
        nvtxRangePop();
        MPI_Allreduce(MPI_IN_PLACE, &residual, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
