// Mistakes for compute-sanitizer that the Jacobi lacks: gpu_errors MISTAKE.
#include <cstdlib>
#include <string>

namespace grid {
template <typename Real>
__device__ __noinline__ void store(Real* values, int at) {
    values[at] = 1;  // BUG callee
}

template <typename Real>
__global__ void fill(Real* values, int shift) {
    store(values, blockIdx.x * blockDim.x + threadIdx.x + shift);
}
}  // namespace grid

__global__ void count(int* counters) {
    atomicAdd(counters + 1000, 1);  // BUG atomic
}

__global__ void misread(char* bytes, int* out) {
    *out = *(int*)(bytes + 1);  // BUG misaligned
}

int main(int, char** argv) {
    const std::string mistake = argv[1];
    float *values, host[256];
    cudaMalloc(&values, sizeof host);  // BUG leak
    if (mistake == "unset") cudaMemcpy(host, values, sizeof host, cudaMemcpyDeviceToHost);  // BUG unset
    grid::fill<<<1, 256>>>(values, mistake == "callee" ? 4 : 0);
    if (mistake == "atomic") count<<<1, 2>>>((int*)values);
    if (mistake == "misaligned") misread<<<1, 1>>>((char*)values, (int*)values);
    if (mistake == "api") cudaSetDevice(99);  // BUG api
    if (mistake == "long-copy") cudaMemcpy(values, host, 2 * sizeof host, cudaMemcpyHostToDevice);  // BUG long-copy
    cudaDeviceSynchronize();
    if (mistake == "abort") abort();
    if (mistake != "leak") cudaFree(values);
}
