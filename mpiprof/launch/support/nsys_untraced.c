// Preloaded before nsys's own library, to keep its osrt tracing off some functions that MPI libraries call.
// glibc's own functions are out of reach, since nsys answers even dlsym with its wrappers. So these do the work themselves.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#ifdef __GLIBC__
// MPI copies each larger message within a node by one of these two. Their time is in the MPI call's anyway, and
// recording it again would give nsys a third more events to handle.
ssize_t process_vm_readv(pid_t pid, const struct iovec* local, unsigned long local_count, const struct iovec* remote,
                         unsigned long remote_count, unsigned long flags) {
    return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}

ssize_t process_vm_writev(pid_t pid, const struct iovec* local, unsigned long local_count, const struct iovec* remote,
                          unsigned long remote_count, unsigned long flags) {
    return syscall(SYS_process_vm_writev, pid, local, local_count, remote, remote_count, flags);
}

// On spin locks nsys deadlocks with UCX, which hooks munmap and takes a spin lock there. nsys may record that call
// while the lock is held. Recording may allocate memory, which may call munmap, which takes the same lock again.
// A free lock holds 1 on x86, and 0 on Arm and POWER.
#if defined __x86_64__ || defined __i386__
#define FREE 1
#else
#define FREE 0
#endif

static int take(pthread_spinlock_t* lock) { return *lock == FREE && __sync_bool_compare_and_swap(lock, FREE, !FREE); }

int pthread_spin_trylock(pthread_spinlock_t* lock) { return take(lock) ? 0 : EBUSY; }

int pthread_spin_lock(pthread_spinlock_t* lock) {
    while (!take(lock)) continue;
    return 0;
}
#endif
