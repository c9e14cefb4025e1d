// Shows a process the file $LIKE_OOM_FILE in place of its control group's count of out-of-memory kills.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

int open(const char* path, int flags, int mode) {
    int (*real_open)(const char*, int, int) = dlsym(RTLD_NEXT, "open");
    int is_counter = strstr(path, "/memory.events") || strstr(path, "/memory.oom_control");
    return real_open(is_counter ? getenv("LIKE_OOM_FILE") : path, flags, mode);
}
