// Lab 4. Heat spreads over a plate, a reaction adds to it, and a running mean is kept. One GPU, no MPI.
#include <cstdio>
#include <cstdlib>
#include <nvtx3/nvToolsExt.h>

constexpr int N = 8192, STEPS = 40;
constexpr size_t POINTS = (size_t)N * N;

__global__ void ignite(float* heat) {
    const size_t at = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    heat[at] = 0.25f + 0.2f * sinf(0.01f * (at % N)) * cosf(0.02f * (at / N));
}

__global__ void diffuse(const float* __restrict__ heat, float* __restrict__ spread) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    const int column = blockIdx.y * blockDim.y + threadIdx.y;
    const int up = max(row - 1, 0), down = min(row + 1, N - 1);
    const int left = max(column - 1, 0), right = min(column + 1, N - 1);
    spread[row * N + column] =
        0.25f * (heat[up * N + column] + heat[down * N + column] + heat[row * N + left] + heat[row * N + right]);
}

__global__ void react(const float* __restrict__ spread, float* __restrict__ heat) {
    const size_t at = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    float u = spread[at];
    for (int substep = 0; substep < 16; substep++) {
        u += 0.002 * u * (1.0 - u) * exp(-0.5 * u);
    }
    heat[at] = u;
}

__global__ void average(const float4* __restrict__ heat, float4* __restrict__ mean, float weight) {
    const size_t at = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    const float4 u = heat[at], m = mean[at];
    mean[at] = {m.x + weight * (u.x - m.x), m.y + weight * (u.y - m.y),
                m.z + weight * (u.z - m.z), m.w + weight * (u.w - m.w)};
}

void check(cudaError_t status) {
    if (status != cudaSuccess) {
        fprintf(stderr, "plate: %s\n", cudaGetErrorString(status));
        exit(1);
    }
}

int main() {
    float *heat, *spread, *mean;
    for (float** array : {&heat, &spread, &mean}) check(cudaMalloc(array, POINTS * sizeof(float)));
    check(cudaMemset(mean, 0, POINTS * sizeof(float)));
    ignite<<<POINTS / 256, 256>>>(heat);
    check(cudaDeviceSynchronize());

    nvtxRangePushA("solve");
    for (int step = 1; step <= STEPS; step++) {
        diffuse<<<dim3(N / 32, N / 8), dim3(32, 8)>>>(heat, spread);
        react<<<POINTS / 256, 256>>>(spread, heat);
        average<<<POINTS / 4 / 256, 256>>>((float4*)heat, (float4*)mean, 1.0f / step);
        check(cudaGetLastError());
    }
    check(cudaDeviceSynchronize());
    nvtxRangePop();

    float probe;
    check(cudaMemcpy(&probe, mean + 1000 * N + 3000, sizeof probe, cudaMemcpyDeviceToHost));
    printf("Mean heat at the probe: %.4f\n", probe);
}
