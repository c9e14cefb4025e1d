// Preloaded into a rank, to tell its supervisor of endings that would otherwise lose the reports or hang the job.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

int PMPI_Initialized(int*) __attribute__((weak));
int PMPI_Finalized(int*) __attribute__((weak));
void mpiprof_hold_failure(const char*) __attribute__((weak));  // in holds.c
static pid_t rank_pid;  // the process that loaded this library, as against its forked children

// Writes a status into a file of the rank's scratch folder. Returns whether that worked.
static int tell_supervisor(const char* file_name, int status) {
    char path[4096];
    const char* scratch = getenv("MPIPROF_SCRATCH");
    if (scratch == NULL) return 0;
    snprintf(path, sizeof path, "%s/%s", scratch, file_name);
    FILE* file = fopen(path, "w");
    return file != NULL && fprintf(file, "%d\n", status) > 0 && fclose(file) == 0;
}

// Tells the supervisor of a failure, and then waits to be ended.
__attribute__((noreturn)) static void await_end(int code) {
    fflush(NULL);
    if (mpiprof_hold_failure) mpiprof_hold_failure("MPI_Abort");
    int status = code & 255;
    if (status == 0) status = 1;  // an abort is a failure, whatever its code
    if (!tell_supervisor("failed", status)) _exit(status);
    for (;;) pause();
}

// Replaces MPI_Abort, which has every rank killed at once, and under Slurm the profilers too.
// Open MPI's communicator is a pointer and MPICH's an int. Either takes one register.
int PMPI_Abort(void* comm, int code) {
    (void)comm;
    fprintf(stderr, "MPI_Abort was called with error code %d\n", code);
    await_end(code);
}

int MPI_Abort(void* comm, int code) { return PMPI_Abort(comm, code); }

// After a fatal error, Open MPI has the launcher kill all ranks through this function.
int PMIx_Abort(int code, const char* message, void* processes, size_t count) {
    (void)processes, (void)count;
    fprintf(stderr, "MPI is aborting the job with error code %d: %s\n", code, message != NULL ? message : "N/A");
    await_end(code);
}

__attribute__((constructor)) static void note_process(void) {
    rank_pid = getpid();
#ifdef PR_SET_PTRACER
    // With Yama's ptrace_scope at 1, this lets the user's own samplers and debuggers in. Other users' stay out.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
#endif
}

// Reports a missing MPI_Finalize.
// A rank that leaves with status 0, as by Fortran's STOP, may have left the others waiting for it.
__attribute__((destructor)) static void check_finalized(void) {
    int initialized = 0, finalized = 0;
    if (getpid() != rank_pid || !PMPI_Initialized || !PMPI_Finalized) return;
    PMPI_Initialized(&initialized);
    PMPI_Finalized(&finalized);
    if (initialized && !finalized) tell_supervisor("unfinalized", 1);
}
