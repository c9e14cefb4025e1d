// faults FAULT: the ranks meet 50 times, rank 1 has its fault, and the others wait for it.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char** argv) {
    int rank, value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 50; step++) {
        usleep(1000);
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    usleep(100000);
    prctl(PR_SET_TIMERSLACK, 5000000); // MPICH's naps get longer, and leave the cores to the other tests
    if (rank == 1) {
        const char* fault = argv[1];
        printf("rank 1 is ready\n");
        fflush(stdout);
        if (!strcmp(fault, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(fault, "bad-call")) MPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_OTHER);
        if (!strcmp(fault, "segfault")) *(volatile int*)NULL = 1;
        if (!strcmp(fault, "killed")) raise(SIGKILL);
        if (!strcmp(fault, "stop")) exit(0);
        if (!strcmp(fault, "hang")) sleep(600);
        for (volatile int busy = !strcmp(fault, "busy"); busy;) continue;
        if (!strcmp(fault, "deadlock")) MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (!strcmp(fault, "child") && system("sleep 600 & (trap '' TERM; setsid sleep 600) &") != 0) exit(1);
    }
    while (!strcmp(argv[1], "chatter")) MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
