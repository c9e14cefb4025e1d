// Sweeps that give the same grid as jacobi_kernel, each slow for one reason that ncu shows.
#include "jacobi.cu"

// The threads of a warp go down a column, so each touches a memory sector of its own.
extern "C" __global__ void jacobi_uncoalesced(const float* __restrict__ old, float* __restrict__ fresh,
                                              double* squares, int nx, int pitch, int first, int last) {
    const int y = first + blockIdx.y * blockDim.x + threadIdx.x;
    const int x = blockIdx.x * blockDim.y + threadIdx.y;
    float update = 0.0f;
    if (x > 0 && x < nx - 1 && y < last) {
        const size_t at = (size_t)y * pitch + x;
        const float value = 0.25f * (old[at + 1] + old[at - 1] + old[at + pitch] + old[at - pitch]);
        fresh[at] = value;
        update = value - old[at];
    }
    if (squares) add_block_sum(update * update, squares);
}

// Every thread adds to the norm by itself, and they all queue for that one address.
extern "C" __global__ void jacobi_atomics(const float* __restrict__ old, float* __restrict__ fresh,
                                          double* squares, int nx, int pitch, int first, int last) {
    const float sum = relax_tile(old, fresh, nx, pitch, first, last);
    if (squares) atomicAdd(squares, (double)sum);
}

// The tuned code, but kernels.py launches it in small blocks that each reserve much shared memory.
// Few warps then fit on a multiprocessor: too few to keep the memory busy.
extern "C" __global__ void jacobi_low_occupancy(const float* __restrict__ old, float* __restrict__ fresh,
                                                double* squares, int nx, int pitch, int first, int last) {
    const float sum = relax_tile(old, fresh, nx, pitch, first, last);
    if (squares) add_block_sum(sum, squares);
}
