// A halo exchange and an Allreduce with next to no work, to make large traces: many_events ITERATIONS.
// Rank 2 is late. An iteration leaves 12 rows in a report: 4 posts, 4 completions, the Allreduce and 3 ranges.
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>

int main(int argc, char** argv) {
    int rank, size;
    double out[32] = {0}, in[64];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const int left = (rank + size - 1) % size, right = (rank + 1) % size;
    for (int iteration = atoi(argv[1]); iteration > 0; iteration--) {
        MPI_Request requests[4];
        MPI_Status statuses[4];
        nvtxRangePushA("iteration");
        nvtxRangePushA("compute");
        for (double end = MPI_Wtime() + (rank == 2 ? 100e-6 : 2e-6); MPI_Wtime() < end;) {}
        nvtxRangePop();
        nvtxRangePushA("halo");
        MPI_Irecv(in, 32, MPI_DOUBLE, left, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(in + 32, 32, MPI_DOUBLE, right, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(out, 32, MPI_DOUBLE, right, 0, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend(out, 32, MPI_DOUBLE, left, 1, MPI_COMM_WORLD, &requests[3]);
        MPI_Waitall(4, requests, statuses);
        nvtxRangePop();
        MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        nvtxRangePop();
    }
    return MPI_Finalize();
}
