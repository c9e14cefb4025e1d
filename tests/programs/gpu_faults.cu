// gpu_faults FAULT: every rank has it. With `spin`, a kernel never ends.
#include <stdio.h>
#include <string.h>

__global__ void fill(float* cells, int value) {
    cells[threadIdx.x] = value;
}

__global__ void await_flag(volatile int* flag) {
    while (!*flag) continue;
}

int main(int argc, char** argv) {
    float* cells;
    cudaMalloc(&cells, 1 << 26);
    cudaMemset(cells, 0, 1 << 26);
    if (!strcmp(argv[1], "spin")) await_flag<<<1, 32>>>((int*)cells);
    else fill<<<1, 32>>>(strcmp(argv[1], "null") ? cells : NULL, 42);
    fprintf(stderr, "launched\n");
    cudaError_t error = cudaDeviceSynchronize();
    if (error) fprintf(stderr, "%s\n", cudaGetErrorString(error));
    return error ? 3 : 0;
}
