// gpu_faults FAULT: every rank has it. With `spin`, a kernel never ends.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

__global__ void fill(float* cells, int value) {
    cells[threadIdx.x] = value;
}

__global__ void await_flag(volatile int* flag) {
    while (!*flag) continue;
}

int main(int argc, char** argv) {
    float* cells;
    cudaMalloc(&cells, 1 << 28);
    cudaMemset(cells, 0, 1 << 28);
    if (!strcmp(argv[1], "spin")) await_flag<<<1, 32>>>((int*)cells);
    else fill<<<1, 32>>>(strcmp(argv[1], "null") ? cells : NULL, 42);
    fprintf(stderr, "launched\n");
    sleep(3);  // with dumps on, the driver may notice a short kernel's fault only after a synchronization
    cudaError_t error = cudaDeviceSynchronize();
    if (error) fprintf(stderr, "%s\n", cudaGetErrorString(error));
    return error ? 3 : 0;
}
