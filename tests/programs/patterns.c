// Communication patterns with a planted fault and no NVTX.
//   patterns PATTERN SLOW_RANK EXTRA_MS [ITERATIONS [WORK_MS]]
// Work is sleep, so that the ranks need no cores of their own.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;
static double out[256], in[512];

static void halo(void) {
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    MPI_Request requests[4];
    MPI_Irecv(in, 256, MPI_DOUBLE, left, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(in + 256, 256, MPI_DOUBLE, right, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(out, 256, MPI_DOUBLE, right, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(out, 256, MPI_DOUBLE, left, 1, MPI_COMM_WORLD, &requests[3]);
    MPI_Status statuses[4];
    MPI_Waitall(4, requests, statuses);
}

static void master(void) {
    if (rank > 0) {
        MPI_Send(out, 1, MPI_DOUBLE, 0, rank, MPI_COMM_WORLD);
        MPI_Recv(in, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return;
    }
    MPI_Request requests[512];
    MPI_Status statuses[512];
    for (int other = 1; other < size; other++)
        MPI_Irecv(in + other, 1, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[other - 1]);
    MPI_Waitall(size - 1, requests, statuses);
    for (int other = 1; other < size; other++) MPI_Send(out, 1, MPI_DOUBLE, other, 0, MPI_COMM_WORLD);
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char* pattern = argv[1];
    int slow = atoi(argv[2]), extra_ms = atoi(argv[3]);
    int iterations = argc > 4 ? atoi(argv[4]) : 20, work_ms = argc > 5 ? atoi(argv[5]) : 5;
    int left = (rank + size - 1) % size, right = (rank + 1) % size;

    MPI_Comm reversed, copy;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &reversed);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Request persistent[2], request;
    MPI_Status statuses[2];
    MPI_Recv_init(in, 8, MPI_DOUBLE, left, 7, copy, &persistent[0]);
    MPI_Send_init(out, 8, MPI_DOUBLE, right, 7, copy, &persistent[1]);
    MPI_Barrier(MPI_COMM_WORLD);

    double began = MPI_Wtime();
    for (int iteration = 0; iteration < iterations; iteration++) {
        usleep(1000 * (work_ms + (rank == slow ? extra_ms : 0)));
        if (!strcmp(pattern, "allreduce")) {
            MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        } else if (!strcmp(pattern, "halo")) {
            halo();
            MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        } else if (!strcmp(pattern, "ring")) {
            MPI_Sendrecv(out, 8, MPI_DOUBLE, left, 0, in, 8, MPI_DOUBLE, right, 0, copy, MPI_STATUS_IGNORE);
            MPI_Sendrecv(out, 8, MPI_DOUBLE, right, 0, in, 8, MPI_DOUBLE, left, 0, copy, MPI_STATUS_IGNORE);
        } else if (!strcmp(pattern, "master")) {
            master();
        } else if (!strcmp(pattern, "rooted")) {
            MPI_Reduce(out, in, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
            MPI_Bcast(in, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        } else if (!strcmp(pattern, "groups")) {
            MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, reversed);
            MPI_Iallreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, copy, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else if (!strcmp(pattern, "persistent")) {
            MPI_Startall(2, persistent);
            MPI_Waitall(2, persistent, statuses);
        } else if (!strcmp(pattern, "polling")) {
            int done = 0;
            MPI_Startall(2, persistent);
            while (!done) MPI_Testall(2, persistent, &done, statuses);
        } else {
            fprintf(stderr, "no pattern %s\n", pattern);
            MPI_Abort(MPI_COMM_WORLD, 2);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("world of %d: %.6f s\n", size, MPI_Wtime() - began);
    MPI_Request_free(&persistent[0]);
    MPI_Request_free(&persistent[1]);
    MPI_Finalize();
    return 0;
}
