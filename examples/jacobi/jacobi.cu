// One Jacobi sweep over rows `first` to `last` - 1 of a band.
//
// A sweep does 8 operations for every 8 bytes that it must move, so memory is the limit, and
// the aim is to look like a copy: wide, coalesced accesses, and many of them in flight.
// Rows are `pitch` floats apart, a multiple of 32, so that every row is aligned whatever nx is.
// kernels.py defines ROWS and chooses the blocks.

// Relaxes this thread's tile of 4 columns by ROWS rows. Returns the sum of its squared updates.
__device__ __forceinline__ float relax_tile(const float* __restrict__ old, float* __restrict__ fresh,
                                            int nx, int pitch, int first, int last) {
    const int x = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    const int top = first + blockIdx.y * ROWS;
    if (x >= nx) return 0.0f;

    // All loads come before the first use, so that they wait for memory together.
    float4 rows[ROWS + 2];
    float left[ROWS], right[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS + 2; i++) {
        rows[i] = *(const float4*)(old + (size_t)min(top - 1 + i, last) * pitch + x);
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const float* row = old + (size_t)min(top + i, last - 1) * pitch + x;
        left[i] = row[-1];
        right[i] = row[4];
    }

    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const float4 above = rows[i], here = rows[i + 1], below = rows[i + 2];
        float4 value = here;  // the side columns and the padding keep theirs
        if (x > 0 && x < nx - 1) value.x = 0.25f * (here.y + left[i] + below.x + above.x);
        if (x + 1 < nx - 1) value.y = 0.25f * (here.z + here.x + below.y + above.y);
        if (x + 2 < nx - 1) value.z = 0.25f * (here.w + here.y + below.z + above.z);
        if (x + 3 < nx - 1) value.w = 0.25f * (right[i] + here.z + below.w + above.w);
        if (top + i < last) {
            *(float4*)(fresh + (size_t)(top + i) * pitch + x) = value;
            const float a = value.x - here.x, b = value.y - here.y, c = value.z - here.z, d = value.w - here.w;
            sum += a * a + b * b + c * c + d * d;
        }
    }
    return sum;
}

// Adds every thread's `sum` to *total, with one atomic for the whole block.
__device__ __forceinline__ void add_block_sum(float sum, double* total) {
    __shared__ float of_warp[32];
    const int thread = threadIdx.y * blockDim.x + threadIdx.x;
    for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(0xffffffff, sum, step);
    if (thread % 32 == 0) of_warp[thread / 32] = sum;
    __syncthreads();
    if (thread == 0) {
        for (int warp = 1; warp < blockDim.x * blockDim.y / 32; warp++) sum += of_warp[warp];
        atomicAdd(total, (double)sum);
    }
}

// `squares` is null in iterations that need no norm.
extern "C" __global__ void jacobi_kernel(const float* __restrict__ old, float* __restrict__ fresh,
                                         double* squares, int nx, int pitch, int first, int last) {
    const float sum = relax_tile(old, fresh, nx, pitch, first, last);
    if (squares) add_block_sum(sum, squares);
}
