// Rank 2 takes 30 ms in a parallel region, and the others 10 ms. The ranks meet in two halves, and then all together.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char** argv) {
    int rank, provided, half_rank;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    MPI_Comm_rank(half, &half_rank);

    double data[10] = {0}, work_s = 0;
    for (int step = 0; step < 20; step++) {
        double began = MPI_Wtime();
#pragma omp parallel num_threads(2)
        usleep(rank == 2 ? 30000 : 10000);
        work_s += MPI_Wtime() - began;
        if (half_rank == 0) {
            MPI_Send(data, 10, MPI_DOUBLE, 1, 3, half);
        } else {
            MPI_Probe(MPI_ANY_SOURCE, 3, half, MPI_STATUS_IGNORE);
            MPI_Recv(data, 10, MPI_DOUBLE, MPI_ANY_SOURCE, 3, half, MPI_STATUS_IGNORE);
        }
        MPI_Allreduce(MPI_IN_PLACE, data, 10, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    printf("rank %d worked for %.3f s\n", rank, work_s);
    MPI_Finalize();
}
