// Starts the recording in MPI_Init and ends it in MPI_Finalize. Before MPI_Init, the library does nothing at all.
#include "recorder.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/utsname.h>

#define CLOCK_TRIES 20
#define MOST_CPUS 8192

extern const bool wraps_large_counts;  // generated

static bool is_set_to(const char* variable, const char* value) {
    const char* setting = getenv(variable);
    return setting != NULL && strcmp(setting, value) == 0;
}

static bool is_python(void) { return find_variable("Py_IsInitialized") != 0; }

static bool decide_to_record(void) {
    if (getenv("MPIPROF_RECORDING") == NULL) return false;
    if (!load_abi()) {
        dprintf(STDERR_FILENO, "mpiprof: process %d is not recorded: its MPI is neither Open MPI nor like MPICH\n",
                getpid());
        return false;
    }
    // mpi4py prefers the large-count functions. If they are not wrapped, Python's part records all its calls.
    bool misses_calls = !wraps_large_counts && is_python() && find_next("PMPI_Send_c") != NULL;
    if (misses_calls && is_set_to("MPIPROF_TOOL", "builtin")) return false;
    return open_recording();
}

// Returns whether this library records the process's MPI calls. MPI must be loaded.
static bool records_calls(void) {
    static pid_t decided_in;
    static bool records;
    if (decided_in == 0) {
        decided_in = getpid();
        records = decide_to_record();
    }
    return records && decided_in == getpid();
}

// Python's hooks call this once mpi4py is imported. If it returns true, both write into one recording.
EXPORTED bool mpiprof_share_recording(void) { return python_records_mpi4py = records_calls(); }

// Measures what to add to a time for UTC. The quickest of several tries counts, as any one can be preempted.
static int64_t measure_epoch_ns(void) {
    int64_t epoch_ns = 0, quickest_ns = INT64_MAX;
    for (int try = 0; try < CLOCK_TRIES; try++) {
        int64_t before = now_ns();
        int64_t utc = read_clock(CLOCK_REALTIME);
        int64_t taken_ns = now_ns() - before;
        if (taken_ns < quickest_ns) {
            quickest_ns = taken_ns;
            epoch_ns = utc - (before + taken_ns / 2);
        }
    }
    return epoch_ns;
}

typedef uint8_t cpu_mask[MOST_CPUS / 8];

static void add_cpus_of_thread(int id, void* data) {
    uint8_t* all = data;
    _Alignas(cpu_set_t) cpu_mask allowed;
    if (sched_getaffinity(id, sizeof allowed, (cpu_set_t*)allowed) != 0) return;
    for (size_t index = 0; index < sizeof allowed; index++) all[index] |= allowed[index];
}

// Records the CPUs on which any of the rank's threads may run, as a hexadecimal mask. OpenMP may bind each to its own.
static void define_cpus(struct thread* thread) {
    cpu_mask cpus = {0};
    char digits[2 * sizeof cpus + 1];
    for_each_thread(add_cpus_of_thread, cpus);
    int highest = sizeof cpus - 1;
    while (highest > 0 && cpus[highest] == 0) highest--;
    for (int index = highest; index >= 0; index--) sprintf(digits + 2 * (highest - index), "%02x", cpus[index]);
    define(thread, "{\"cpus\": \"%s\"}", digits);
}

// Records the program's name. Python's own says nothing, so there the name is that of the script.
static void define_program(struct thread* thread) {
    char words[4096] = {0}, quoted[1024];
    int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    ssize_t length = read(file, words, sizeof words - 1);
    close(file);
    const char* program = is_python() ? "" : words;
    for (const char* word = words; word < words + length && *program == '\0'; word += strlen(word) + 1) {
        const char* suffix = strrchr(word, '.');
        if (suffix != NULL && strcmp(suffix, ".py") == 0) program = word;
    }
    quote_for_json(quoted, sizeof quoted, basename(*program != '\0' ? program : words));
    define(thread, "{\"program\": \"%s\"}", quoted);
}

static void define_rank(struct thread* thread) {
    struct utsname system;
    char host[6 * sizeof system.nodename];
    uname(&system);
    quote_for_json(host, sizeof host, system.nodename);
    define(thread,
           "{\"rank\": %d, \"size\": %d, \"host\": \"%s\", \"epoch_ns\": %ld, \"cores\": %ld, \"pid\": %d, \"pmpi\": "
           "true}",
           world.rank, world.size, host, measure_epoch_ns(), sysconf(_SC_NPROCESSORS_ONLN), getpid());
}

// Opens a file of the rank's scratch folder, and writes an empty line to it. A pipe is opened both ways, so that neither
// the opening nor the writing needs a reader.
static void write_to_scratch(const char* name, int flags) {
    char path[4096];
    const char* scratch = getenv("MPIPROF_SCRATCH");
    if (scratch == NULL) return;
    snprintf(path, sizeof path, "%s/%s", scratch, name);
    int file = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC | flags, 0600);
    if (file < 0) return;
    dprintf(file, "\n");
    close(file);
}

// Has the supervisor note the loaded code now, so that it need seldom interrupt the program's main loop to do so.
static void announce(const char* phase) {
    write_to_scratch(phase, O_CREAT);
    write_to_scratch("bell", 0);
}

COLD int record_init(struct call* call) {
    static bool has_started;
    call->start = now_ns();
    int result = forward(call);
    if (result != SUCCESS || has_started || !records_calls()) return result;
    has_started = true;
    struct thread* thread = call->thread = this_thread();
    if (thread == NULL) return result;

    announce("initialised");
    set_poll_limits(is_python());
    guard_code_against_fork();
    add_world(thread);
    define_rank(thread);
    define_program(thread);
    define_cpus(thread);
    call->name = define(thread, "{\"name\": \"%s\"}", call->function->name);
    is_recording = true;
    if (is_set_to("MPIPROF_SAMPLE", "1") && is_set_to("MPIPROF_TOOL", "builtin")) start_sampler(thread);
    add_row(thread, row_of(call, NO_TRANSFER))->end = now_ns();
    return result;
}

COLD int record_finalize(struct call* call) {
    int result;
    start_clock(call);
    announce("finalising");
    define_cpus(call->thread);
    stop_sampler();
    mpi.Group_free(&world_group);
    run_call(call, NO_TRANSFER, &result);
    is_recording = false;
    return result;
}
