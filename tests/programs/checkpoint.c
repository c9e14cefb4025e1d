// Every fourth step, rank 0 gathers the field and writes it to a file while the others wait. No NVTX.
#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

enum { POINTS = 1024, COPIES = 8192 };

int main(int argc, char** argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    double field[POINTS] = {0}, *whole = calloc((size_t)POINTS * COPIES, sizeof(double));
    for (int step = 1; step <= 32; step++) {
        usleep(4000);
        MPI_Allreduce(MPI_IN_PLACE, field, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        if (step % 4 == 0) {
            MPI_Gather(field, POINTS, MPI_DOUBLE, whole, POINTS, MPI_DOUBLE, 0, MPI_COMM_WORLD);
            if (rank == 0) {
                int file = open(argv[1], O_WRONLY | O_CREAT | O_SYNC, 0600);
                if (write(file, whole, sizeof(double) * POINTS * COPIES) < 0) MPI_Abort(MPI_COMM_WORLD, 1);
                close(file);
            }
            MPI_Barrier(MPI_COMM_WORLD);
        }
    }
    return MPI_Finalize();
}
