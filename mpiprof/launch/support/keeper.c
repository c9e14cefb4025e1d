// Keeps a rank's connection to Slurm's PMIx server open after its program has ended.
//
// Once that connection breaks without PMIx_Finalize, Slurm kills every process of the step, the profilers too. A crash
// or SIGKILL leaves the program no time to put that off. So the program hands a copy of its socket to another process,
// the keeper, as soon as it connects. The supervisor ends the keeper once all ranks' reports are written.
//
// This library is both halves. Preloaded with MPIPROF_KEEPS set, it turns its process into the keeper.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SEND_TRIES 200  // 10 ms apart: the keeper may still be starting

static int kept_socket = -1;
static pid_t connected_pid;

static int open_scratch(const char* variable) {
    const char* scratch = getenv(variable);
    return scratch == NULL ? -1 : open(scratch, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

// The address goes through the folder's descriptor, since a socket's path may have only 107 bytes.
static struct sockaddr_un keeper_address(int scratch) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/keeper", scratch);
    return address;
}

// The keeper never reads. A descriptor that waits in a socket's queue stays open for as long as that socket does.
__attribute__((constructor)) static void become_keeper(void) {
    int scratch = open_scratch("MPIPROF_KEEPS");
    if (scratch < 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGHUP, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, SIG_IGN);
    struct sockaddr_un address = keeper_address(scratch);
    if (bind(socket(AF_UNIX, SOCK_DGRAM, 0), (struct sockaddr*)&address, sizeof address) != 0) _exit(1);
    for (;;) pause();
}

// Whether a variable such as PMIX_SERVER_URI41=pmix-server.7;tcp4://127.0.0.1:41234 names this address.
static int is_pmix_server(const struct sockaddr* address) {
    char host[INET_ADDRSTRLEN], ending[INET_ADDRSTRLEN + 16];
    const struct sockaddr_in* inet = (const struct sockaddr_in*)address;
    if (address == NULL || address->sa_family != AF_INET) return 0;
    inet_ntop(AF_INET, &inet->sin_addr, host, sizeof host);
    snprintf(ending, sizeof ending, "//%s:%d", host, ntohs(inet->sin_port));
    for (char** entry = environ; entry != NULL && *entry != NULL; entry++) {
        const char* found = strncmp(*entry, "PMIX_SERVER_URI", 15) == 0 ? strstr(*entry, ending) : NULL;
        if (found != NULL && strcmp(found, ending) == 0) return 1;
    }
    return 0;
}

static int send_to_keeper(int scratch, int descriptor) {
    struct sockaddr_un address = keeper_address(scratch);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    struct iovec byte = {.iov_base = "", .iov_len = 1};
    struct msghdr message = {&address, sizeof address, &byte, 1, control, sizeof control, 0};
    struct cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);

    int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), is_sent = 0;
    for (int try = 0; try < SEND_TRIES && !is_sent; try++) {
        is_sent = sendmsg(sender, &message, MSG_NOSIGNAL) >= 0;
        if (!is_sent) usleep(10000);
    }
    close(sender);
    return is_sent;
}

// The file `connected` in the scratch folder tells the supervisor that Slurm will kill the step when the keeper ends.
static void hand_over(int descriptor) {
    int scratch = open_scratch("MPIPROF_SCRATCH");
    if (scratch < 0) return;
    if (send_to_keeper(scratch, descriptor)) {
        kept_socket = descriptor;
        connected_pid = getpid();
        close(openat(scratch, "connected", O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    }
    close(scratch);
}

int connect(int descriptor, const struct sockaddr* address, socklen_t length) {
    int (*real_connect)(int, const struct sockaddr*, socklen_t) = dlsym(RTLD_NEXT, "connect");
    int result = real_connect(descriptor, address, length);
    if (result == 0 && is_pmix_server(address)) hand_over(descriptor);
    return result;
}

// PMIx_Finalize shuts the connection down, which ends it for the keeper too.
int shutdown(int descriptor, int how) {
    int (*real_shutdown)(int, int) = dlsym(RTLD_NEXT, "shutdown");
    if (descriptor == kept_socket && getpid() == connected_pid) {
        int scratch = open_scratch("MPIPROF_SCRATCH");
        unlinkat(scratch, "connected", 0);
        close(scratch);
        kept_socket = -1;
    }
    return real_shutdown(descriptor, how);
}
