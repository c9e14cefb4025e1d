// Preloaded before nsys's own library, to keep its osrt tracing off spin locks, where it deadlocks with UCX.
// UCX hooks munmap, and takes a spin lock there. nsys may record that call while the lock is held.
// Recording may allocate memory, which may call munmap, which takes the same lock again.
//
// glibc's own functions are out of reach, since nsys answers even dlsym with its wrappers. So these two take glibc's
// locks themselves. A free lock holds 1 on x86, and 0 on Arm and POWER.
#include <errno.h>
#include <pthread.h>

#ifdef __GLIBC__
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
