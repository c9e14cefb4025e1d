// One launch of each of several kernels, each held back by one thing that ncu shows.
#include <cstdio>
#include <cuda_fp16.h>
#include <mma.h>
using namespace nvcuda;

constexpr int N = 1 << 25, SIDE = 2048;
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void stream_copy(const float4* in, float4* out) { out[INDEX] = in[INDEX]; }

__global__ void strided_copy(const float* in, float* out) { out[INDEX * 8] = in[INDEX * 8]; }

template <typename Real>
__device__ void iterate(Real* out) {
    Real a = threadIdx.x, b = 1, c = 2, d = 3;
#pragma unroll 64
    for (int n = 0; n < 2048; n++) {
        a = a * Real(0.5) + b, b = b * Real(0.25) + c, c = c * Real(0.125) + d, d = d * Real(0.5) + a;
    }
    out[INDEX] = a + b + c + d;
}

__global__ void fp32_peak(float* out) { iterate(out); }

__global__ void fp64_divisions(double* out) {
    double a = threadIdx.x + 1.5;
    for (int n = 0; n < 256; n++) a = 3.0 / a + 1.0;
    out[INDEX] = a;
}

__global__ void few_blocks(float* out) { iterate(out); }

__global__ void one_long_block(float* out) {
    for (int n = blockIdx.x ? 1 : 40; n > 0; n--) {
        iterate(out);
        __threadfence();
    }
}

__global__ void naive_matmul(const float* a, const float* b, float* c) {
    const int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
    float sum = 0;
    for (int k = 0; k < SIDE; k++) sum += a[y * SIDE + k] * b[k * SIDE + x];
    c[y * SIDE + x] = sum;
}

__global__ void bank_conflicts(float* out) {
    __shared__ volatile float tile[32][32];
    float sum = 0;
    for (int n = 0; n < 64; n++) {
        tile[threadIdx.x % 32][n % 32] = n;
        sum += tile[threadIdx.x % 32][(n + 7) % 32];
    }
    out[INDEX] = sum;
}

__global__ void divergent(float* out) {
    float a = threadIdx.x;
    for (int n = threadIdx.x % 32 ? 4 : 512; n > 0; n--) a = __sinf(a) + __cosf(a);
    out[INDEX] = a;
}

// A chain of dependent loads, in a thread that holds most of the registers.
__global__ void __launch_bounds__(256, 1) many_registers(const int* next, float* out) {
    float held[200];
#pragma unroll
    for (int n = 0; n < 200; n++) held[n] = threadIdx.x * n;
    for (int step = 0, at = INDEX; step < 32; step++) {
        at = (at + next[at] + (1 << 20)) % N;
        if (at < 0) {
#pragma unroll
            for (int n = 0; n < 200; n++) held[n] = held[n] * out[at + n] + held[(n + 1) % 200];
        }
        held[0] += at;
    }
    float sum = 0;
#pragma unroll
    for (int n = 0; n < 200; n++) sum += held[n];
    out[INDEX] = sum;
}

__global__ void tensor_tiles(const half* in, float* out) {
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
    wmma::load_matrix_sync(a, in, 16), wmma::load_matrix_sync(b, in, 16), wmma::fill_fragment(c, 0);
    for (int n = 0; n < 1024; n++) wmma::mma_sync(c, a, b, c);
    wmma::store_matrix_sync(out + INDEX / 32 * 256, c, 16, wmma::mem_row_major);
}

__global__ void half_products(const half2* in, half2* out) {
    half2 a = in[0], b = in[1], c = in[2];
    for (int n = 0; n < 2048; n++) a = __hfma2(a, b, c), b = __hfma2(b, c, a);
    out[INDEX] = a + b;
}

int main() {
    float *in, *out;
    cudaMalloc(&in, 4 * N), cudaMalloc(&out, 4 * N), cudaMemset(in, 0, 4 * N);
    stream_copy<<<N / 4 / 256, 256>>>((float4*)in, (float4*)out);
    strided_copy<<<N / 8 / 256, 256>>>(in, out);
    fp32_peak<<<8192, 256>>>(out);
    fp64_divisions<<<8192, 256>>>((double*)out);
    few_blocks<<<8, 256>>>(out);
    one_long_block<<<1024, 256>>>(out);
    naive_matmul<<<dim3(SIDE / 32, SIDE / 8), dim3(32, 8)>>>(in, in, out);
    bank_conflicts<<<8192, 256>>>(out);
    divergent<<<8192, 256>>>(out);
    many_registers<<<4096, 256>>>((int*)in, out);
    tensor_tiles<<<4096, 256>>>((half*)in, out);
    half_products<<<8192, 256>>>((half2*)in, (half2*)out);
    puts(cudaGetErrorString(cudaDeviceSynchronize()));
}
