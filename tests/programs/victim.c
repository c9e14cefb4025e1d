// victim FAULT RANK STEP: the ranks meet in every step, and that rank has its fault in that step.
// With the fault `none`, they go on until the working folder has a file `finish`. Waiting ranks sleep.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FIRST_STEPS 5  // each rank has made so many calls of MPI_Bcast before any fault

static void meet(int* is_finished) {
    MPI_Request request;
    int has_met = 0;
    MPI_Iallreduce(MPI_IN_PLACE, is_finished, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &has_met, MPI_STATUS_IGNORE), !has_met) usleep(20000);
}

// like_oom.c shows the supervisor this file in place of the control group's own.
static void run_out_of_memory(void) {
    FILE* counter = fopen(getenv("LIKE_OOM_FILE"), "w");
    fputs("oom_kill 1\n", counter);
    fclose(counter);
    raise(SIGKILL);
}

int main(int argc, char** argv) {
    int rank, is_finished = 0;
    const char* fault = argv[1];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < FIRST_STEPS; step++) MPI_Bcast(&is_finished, 1, MPI_INT, 0, MPI_COMM_WORLD);
    for (int step = 0; !is_finished; step++) {
        usleep(200000);
        is_finished = access("finish", F_OK) == 0;
        meet(&is_finished);
        if (step == 0 && rank == 0) fclose(fopen("ready", "w"));
        if (rank != atoi(argv[2]) || step != atoi(argv[3])) continue;
        if (!strcmp(fault, "crash")) *(volatile int*)NULL = 1;
        if (!strcmp(fault, "exit")) return 3;
        if (!strcmp(fault, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(fault, "mpi-error")) MPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_OTHER);
        if (!strcmp(fault, "out-of-memory")) run_out_of_memory();
    }
    MPI_Finalize();
    return 0;
}
