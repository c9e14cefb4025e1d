// Makes the folder $LIKE_NFS_ROOT behave as an NFS mount does. Each node of the test cluster is a client, and so is the
// login node. $LIKE_NFS_STATE is a folder for the clients' caches, and for the file `look-ups`, which has a line for each.
//
// - A client remembers for a minute that a name was missing, unless it makes that file itself.
// - With $LIKE_NFS_LISTING_S, the login node's listings lack the files that are younger than that.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MISSING_FOR_S 60
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static const char* client(void) { return getenv("SLURMD_NODENAME") ?: "login"; }

static int is_on_nfs(const char* path) {
    const char* root = getenv("LIKE_NFS_ROOT");
    return root != NULL && strncmp(path, root, strlen(root)) == 0;
}

static double age_s(int folder, const char* path) {
    struct statx facts;
    if (syscall(SYS_statx, folder, path, 0, STATX_BTIME, &facts) != 0) return 1e9;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec - facts.stx_btime.tv_sec + (now.tv_nsec - (double)facts.stx_btime.tv_nsec) / 1e9;
}

// Adds a line to a file of $LIKE_NFS_STATE.
static void append(const char* file_name, const char* path) {
    int file = syscall(SYS_openat, AT_FDCWD, file_name, O_WRONLY | O_CREAT | O_APPEND, 0600);
    char line[PATH_MAX + 64];
    syscall(SYS_write, file, line, snprintf(line, sizeof line, "%ld %s %s\n", time(NULL), client(), path));
    syscall(SYS_close, file);
}

static void name_cache_entry(char* entry, const char* path) {
    unsigned long hash = 5381;
    for (; *path; path++) hash = hash * 33 + *path;
    snprintf(entry, PATH_MAX, "%s/%s-%lx", getenv("LIKE_NFS_STATE"), client(), hash);
}

// Counts a look-up, and returns whether this client takes the path to be missing.
static int seems_missing(const char* path, int makes_it) {
    char entry[PATH_MAX];
    if (!is_on_nfs(path)) return 0;
    snprintf(entry, sizeof entry, "%s/look-ups", getenv("LIKE_NFS_STATE"));
    append(entry, path);
    name_cache_entry(entry, path);
    if (makes_it) {
        unlink(entry);
        return 0;
    }
    int is_missing = age_s(AT_FDCWD, entry) < MISSING_FOR_S;
    if (!is_missing && syscall(SYS_faccessat, AT_FDCWD, path, F_OK) != 0) {
        unlink(entry);
        append(entry, path);
    }
    errno = ENOENT;
    return is_missing;
}

#define OPEN(name)                                                                   \
    int name(const char* path, int flags, ...) {                                     \
        va_list more;                                                                \
        va_start(more, flags);                                                       \
        int mode = va_arg(more, int);                                                \
        va_end(more);                                                                \
        return seems_missing(path, flags & O_CREAT) ? -1 : REAL(name)(path, flags, mode); \
    }
OPEN(open)
OPEN(open64)

#define FOPEN(name)                                                               \
    FILE* name(const char* path, const char* mode) {                              \
        return seems_missing(path, *mode != 'r') ? NULL : REAL(name)(path, mode); \
    }
FOPEN(fopen)
FOPEN(fopen64)

int stat(const char* path, struct stat* facts) { return seems_missing(path, 0) ? -1 : REAL(stat)(path, facts); }
int stat64(const char* path, struct stat64* facts) { return seems_missing(path, 0) ? -1 : REAL(stat64)(path, facts); }
DIR* opendir(const char* path) { return seems_missing(path, 0) ? NULL : REAL(opendir)(path); }
int mkdir(const char* path, mode_t mode) { return seems_missing(path, 1), REAL(mkdir)(path, mode); }
int rename(const char* from, const char* to) { return seems_missing(to, 1), REAL(rename)(from, to); }

int faccessat(int folder, const char* path, int mode, int flags) {
    return seems_missing(path, 0) ? -1 : REAL(faccessat)(folder, path, mode, flags);
}

struct dirent64* readdir64(DIR* listing) {
    char link[64], folder[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", dirfd(listing));
    int lags = readlink(link, folder, sizeof folder - 1) > 0 && is_on_nfs(folder) && !getenv("SLURMD_NODENAME");
    lags = lags && !strstr(folder, "/support");  // the login node fills that folder itself
    double lag_s = lags ? atof(getenv("LIKE_NFS_LISTING_S") ?: "0") : 0;
    struct dirent64* entry;
    int earlier_errno = errno;
    while ((entry = REAL(readdir64)(listing)) != NULL && lag_s > 0 && age_s(dirfd(listing), entry->d_name) < lag_s) continue;
    errno = earlier_errno;
    return entry;
}
