// Starts threads while another thread unmaps memory, which deadlocks nsys's osrt tracing with UCX's memory hooks.
// The first malloc of each thread makes an arena, and unmaps a part of it.
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define THREADS 200

static void* keep_unmapping(void* unused) {
    for (;;) munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
    return unused;
}

static void* allocate(void* has_allocated) {
    *(void* volatile*)has_allocated = malloc(100);
    pause();
    return NULL;
}

int main(int argc, char** argv) {
    pthread_t thread;
    mallopt(M_ARENA_TEST, THREADS);  // as on a node with many cores
    MPI_Init(&argc, &argv);
    pthread_create(&thread, NULL, keep_unmapping, NULL);
    for (int index = 0; index < THREADS; index++) {
        void* volatile has_allocated = NULL;
        pthread_create(&thread, NULL, allocate, (void*)&has_allocated);
        while (has_allocated == NULL) usleep(100);
    }
    MPI_Finalize();
    return 0;
}
