// Five wrong ways to take `count` samples along a row, as a program that monitors its solve might.
// Each runs as one block with more threads than samples. None touches the grid.

__device__ float sample(const float* row, int nx, int i, int count) {
    return row[(size_t)i * (nx - 1) / count];
}

extern "C" __global__ void sample_row(const float* row, int nx, float* samples, int count) {
    const int i = threadIdx.x;
    if (i <= count) {
        samples[i] = sample(row, nx, i, count);  // BUG off-by-one: thread `count` writes past the end
    }
}

extern "C" __global__ void export_samples(const float* row, int nx, float* samples, int count) {
    const int i = threadIdx.x;
    if (i < count) {
        samples[i] = sample(row, nx, i, count);  // BUG null-dereference: the caller allocated no samples
    }
}

extern "C" __global__ void measure_asymmetry(const float* row, int nx, float* samples, int count) {
    __shared__ float taken[1024];
    const int i = threadIdx.x;
    if (i < count) {
        taken[i] = sample(row, nx, i, count);  // BUG race: no __syncthreads() before another warp reads it
        samples[i] = taken[i] - taken[count - 1 - i];
    }
}

extern "C" __global__ void accumulate_samples(const float* row, int nx, float* samples, int count) {
    const int i = threadIdx.x;
    if (i < count) {
        samples[i] += sample(row, nx, i, count);  // BUG uninitialised: nothing set the sums to zero
    }
}

extern "C" __global__ void measure_slope(const float* row, int nx, float* samples, int count) {
    __shared__ float taken[1024];
    const int i = threadIdx.x;
    if (i < 64) {
        taken[i] = sample(row, nx, i, count);
        __syncthreads();  // BUG barrier: all threads of a block must come to the same one,
        samples[i] = taken[i + 1] - taken[i];
    } else {
        taken[i] = i < count ? sample(row, nx, i, count) : 0.0f;
        __syncthreads();  // BUG barrier: but these come to another
        if (i < count) samples[i] = taken[i] - taken[i - 1];
    }
}
