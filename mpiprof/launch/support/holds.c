// Preloaded with --on-exception and --wait-for-attach: keeps a rank for a debugger, or has its core written.
// A rank is held for as long as the file `held` is in its scratch folder. debug.sh announces and limits that.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

int PMPI_Initialized(int*) __attribute__((weak));
int PMPI_Finalized(int*) __attribute__((weak));
int __cxa_thread_atexit_impl(void (*)(void*), void*, void*) __attribute__((weak));

static const char* const FATAL[] = {
    [SIGILL] = "SIGILL", [SIGABRT] = "SIGABRT", [SIGBUS] = "SIGBUS", [SIGFPE] = "SIGFPE", [SIGSEGV] = "SIGSEGV"};
static char scratch[PATH_MAX], executable[PATH_MAX], own_stack[1 << 17];
static int waits, dumps;
static pid_t process;
static int (*real_sigaction)(int, const struct sigaction*, struct sigaction*);

// Only the first to ask for a name gets it. This runs in signal handlers, so it allocates nothing.
static int create(const char* name, const char* text) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", scratch, name);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return 0;
    int written = write(file, text, strlen(text)) >= 0;
    return close(file) == 0 && written;
}

static void wait_for_release(void) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/held", scratch);
    do nanosleep(&(struct timespec){0, 100000000}, NULL);
    while (access(path, F_OK) == 0);
}

static void hold(const char* reason) {
    char line[64];
    snprintf(line, sizeof line, "%s %d\n", reason, (int)getpid());
    while (!create("held", line) && errno == EEXIST) wait_for_release();
    wait_for_release();
}

// Once for each process, since one failure leads to the next. Other threads that fail meanwhile wait too.
void mpiprof_hold_failure(const char* reason) {
    char name[64];
    snprintf(name, sizeof name, "failure.%d", (int)getpid());
    if (!waits) return;
    if (create(name, ""))
        hold(reason);
    else
        wait_for_release();
}

static void on_fatal_signal(int number) {
    char text[PATH_MAX + 64];
    int initialized = 0, finalized = 0;
    mpiprof_hold_failure(FATAL[number]);
    if (PMPI_Initialized && PMPI_Finalized && PMPI_Initialized(&initialized) == 0) PMPI_Finalized(&finalized);
    snprintf(text, sizeof text, "%d %d %d %s\n", (int)getpid(), number, initialized && !finalized, executable);
    create("crashed", text);
    // With the kernel's usual core_pattern, all ranks would write one file in their common working directory.
    snprintf(text, sizeof text, "%s/core", scratch);
    if (dumps && chdir(text) != 0) errno = 0;
    // The signal is blocked until this returns, so a debugger or a core shows the fault's own frame.
    real_sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    raise(number);
}

static int is_ours(int number) {
    return (waits || dumps) && number > 0 && number < (int)(sizeof FATAL / sizeof *FATAL) && FATAL[number];
}

// Ours takes the place of the default action. Runtimes such as gfortran's print a backtrace, and then restore that.
int sigaction(int number, const struct sigaction* action, struct sigaction* old) {
    const struct sigaction ours = {.sa_handler = on_fatal_signal, .sa_flags = SA_ONSTACK};
    if (!real_sigaction) real_sigaction = dlsym(RTLD_NEXT, "sigaction");
    return real_sigaction(number, action && action->sa_handler == SIG_DFL && is_ours(number) ? &ours : action, old);
}

sighandler_t signal(int number, sighandler_t handler) {
    struct sigaction old;
    if (handler != SIG_DFL || !is_ours(number)) return ssignal(number, handler);
    return sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &old) == 0 ? old.sa_handler : SIG_ERR;
}

static int is_writing_a_dump(void) {
    char target[PATH_MAX];
    int found = 0;
    DIR* files = opendir("/proc/self/fd");
    for (struct dirent* file; files && !found && (file = readdir(files));) {
        ssize_t length = readlinkat(dirfd(files), file->d_name, target, sizeof target);
        found = length > 8 && memcmp(target + length - 8, ".nvcudmp", 8) == 0;
    }
    if (files) closedir(files);
    return found;
}

// The driver handles an exception on a thread of its own. Where the kernel has ended meanwhile, a synchronization can
// succeed, and the program would exit with its fault unnoticed, or crash the thread that writes the dump.
void mpiprof_await_driver(void* unused) {
    static int has_waited;
    (void)unused;
    if (getpid() != process || has_waited++ || !dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)) return;
    do sleep(1);
    while (dumps && is_writing_a_dump());
    wait_for_release();
}

static int is_set_to(const char* variable, const char* value) {
    return getenv(variable) && strcmp(getenv(variable), value) == 0;
}

__attribute__((constructor)) static void start(void) {
    if (!getenv("MPIPROF_SCRATCH")) return;
    snprintf(scratch, sizeof scratch, "%s", getenv("MPIPROF_SCRATCH"));
    if (readlink("/proc/self/exe", executable, sizeof executable - 1) < 0) executable[0] = 0;
    waits = is_set_to("MPIPROF_ON_EXCEPTION", "wait");
    dumps = is_set_to("MPIPROF_ON_EXCEPTION", "core");
    if (waits || dumps) sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof own_stack}, NULL);
    // A thread's destructors run before all of exit's handlers, among which is CUDA's.
    process = getpid();
    if ((waits || dumps) && __cxa_thread_atexit_impl) __cxa_thread_atexit_impl(mpiprof_await_driver, NULL, &process);
    for (int number = 1; number < 32; number++) {
        struct sigaction now;
        if (is_ours(number) && sigaction(number, NULL, &now) == 0 && now.sa_handler == SIG_DFL) signal(number, SIG_DFL);
    }
    // Scripts and wrappers pass. The program is the first process that has MPI, or else the one that was named.
    const char* name = strrchr(executable, '/');
    int is_shell = name && (strcmp(name, "/bash") == 0 || strcmp(name, "/dash") == 0);
    int is_program = (PMPI_Initialized && !is_shell) || is_set_to("MPIPROF_HOLD_AT_START", executable);
    if (getenv("MPIPROF_HOLD_AT_START") && is_program && create("started", "")) hold("start");
}
