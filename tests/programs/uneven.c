// Real arithmetic with no NVTX: each rank counts the primes in its block, and higher blocks cost more.
#include <mpi.h>
#include <stdio.h>
#include <time.h>

__attribute__((noinline)) long count_primes(long from, long to) {
    long count = 0;
    for (long n = from < 2 ? 2 : from; n < to; n++) {
        long divisor = 2;
        while (divisor < n && n % divisor) divisor++;
        count += divisor == n;
    }
    return count;
}

int main(int argc, char** argv) {
    int rank;
    long own, all = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    clock_t cpu = clock();
    double began = MPI_Wtime();
    for (volatile int round = 0; round < 20; round++) {
        own = count_primes(rank * 12000L + round, (rank + 1) * 12000L + round);
        MPI_Allreduce(&own, &all, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == 0) printf("%ld primes\n", all);
    FILE* file = rank == 1 ? fopen("share_of_a_core", "w") : NULL;
    if (file) fprintf(file, "%f\n", (double)(clock() - cpu) / CLOCKS_PER_SEC / (MPI_Wtime() - began));
    return MPI_Finalize();
}
