// One Jacobi sweep over a band of `rows` rows, whose first and last are halos.
// Adds the squared updates to *squares. Launch with blocks that are 32 threads wide.
extern "C" __global__ void jacobi_kernel(const float* __restrict__ old, float* __restrict__ fresh,
                                         double* squares, int nx, int rows, bool with_norm) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0.0f;
    if (x >= 1 && x < nx - 1) {
        for (int y = 1 + blockIdx.y * blockDim.y + threadIdx.y; y < rows - 1; y += gridDim.y * blockDim.y) {
            const size_t at = (size_t)y * nx + x;
            const float value = 0.25f * (old[at + 1] + old[at - 1] + old[at + nx] + old[at - nx]);
            const float update = value - old[at];
            fresh[at] = value;
            sum += update * update;
        }
    }
    if (with_norm) {
        for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(0xffffffff, sum, step);
        if (threadIdx.x == 0 && sum != 0.0f) atomicAdd(squares, (double)sum);
    }
}
