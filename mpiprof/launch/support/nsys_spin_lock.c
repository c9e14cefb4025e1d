// Preloaded before nsys's own library, to keep its osrt tracing off pthread_spin_lock, where it deadlocks with UCX.
// UCX hooks munmap, and takes a spin lock there. If that lock was contended, nsys records the call while the lock is
// held. Recording may allocate memory, which may call munmap, which takes the same lock again.
#include <pthread.h>

// dlsym cannot give the real function, since nsys answers that with its wrapper too.
int pthread_spin_lock(pthread_spinlock_t* lock) {
    while (pthread_spin_trylock(lock) != 0) continue;
    return 0;
}
