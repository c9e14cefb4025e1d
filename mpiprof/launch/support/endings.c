// Preloaded into a rank, to tell its supervisor of two endings that would otherwise lose the reports or hang the job.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

int PMPI_Initialized(int*) __attribute__((weak));
int PMPI_Finalized(int*) __attribute__((weak));
void mpiprof_hold_failure(const char*) __attribute__((weak));  // in holds.c
static pid_t process;

static int tell_supervisor(const char* what, int status) {
    char path[4096];
    const char* scratch = getenv("MPIPROF_SCRATCH");
    if (scratch == NULL) return 0;
    snprintf(path, sizeof path, "%s/%s", scratch, what);
    FILE* file = fopen(path, "w");
    return file != NULL && fprintf(file, "%d\n", status) > 0 && fclose(file) == 0;
}

// The real one has every rank killed at once, and under Slurm the profilers too. This one waits to be ended.
// Open MPI's communicator is a pointer and MPICH's an int. Either takes one register.
int PMPI_Abort(void* comm, int code) {
    (void)comm;
    fprintf(stderr, "MPI_Abort was called with error code %d\n", code);
    fflush(NULL);
    if (mpiprof_hold_failure) mpiprof_hold_failure("MPI_Abort");
    if (!tell_supervisor("failed", code & 255 ? code & 255 : 1)) _exit(code);
    for (;;) pause();
}

int MPI_Abort(void* comm, int code) { return PMPI_Abort(comm, code); }

__attribute__((constructor)) static void note_process(void) {
    process = getpid();
#ifdef PR_SET_PTRACER
    // With Yama's ptrace_scope at 1, this lets the user's own samplers and debuggers in. Other users' stay out.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
#endif
}

// A rank that leaves with status 0, as by Fortran's STOP, may have left the others waiting for it.
__attribute__((destructor)) static void check_finalized(void) {
    int initialized = 0, finalized = 0;
    if (getpid() != process || !PMPI_Initialized || !PMPI_Finalized) return;
    PMPI_Initialized(&initialized);
    PMPI_Finalized(&finalized);
    if (initialized && !finalized) tell_supervisor("unfinalized", 1);
}
