// Preloaded under nsys. A real MPI_Abort has every rank killed at once, and under Slurm the profilers too.
// This one tells the rank's supervisor, which ends the job when the reports are written.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Open MPI's communicator is a pointer and MPICH's an int. Either takes one register.
int PMPI_Abort(void* comm, int code) {
    char path[4096];
    (void)comm;
    fprintf(stderr, "MPI_Abort was called with error code %d\n", code);
    fflush(NULL);
    snprintf(path, sizeof path, "%s/failed", getenv("MPIPROF_SCRATCH"));
    FILE* file = fopen(path, "w");
    if (file == NULL || fprintf(file, "%d\n", code & 255 ? code & 255 : 1) < 0 || fclose(file) != 0) _exit(code);
    for (;;) pause();
}

int MPI_Abort(void* comm, int code) { return PMPI_Abort(comm, code); }
