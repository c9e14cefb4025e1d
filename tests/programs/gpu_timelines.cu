// Ways to leave a GPU idle, and ways not to: gpu_timelines PATTERN.
#include <chrono>
#include <cstring>
#include <nvtx3/nvToolsExt.h>
#include <string>
#include <unistd.h>

constexpr size_t BYTES = 32 << 20;

__global__ void work(long nanoseconds) {
    long began, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(began));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - began < nanoseconds);
}

__global__ void touch(char* bytes) { bytes[(size_t)(blockIdx.x * blockDim.x + threadIdx.x) * 64]++; }

void spin(int microseconds) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(microseconds);
    while (std::chrono::steady_clock::now() < end) {}
}

int main(int, char** argv) {
    const std::string pattern = argv[1];
    char *device, *pinned, *managed, *pageable = new char[BYTES]();
    cudaStream_t stream, copies;
    cudaGraph_t graph;
    cudaGraphExec_t steps;
    cudaMalloc(&device, BYTES), cudaMallocHost(&pinned, BYTES);
    if (pattern == "managed") cudaMallocManaged(&managed, BYTES);
    cudaStreamCreate(&stream), cudaStreamCreate(&copies);
    const auto launch = [&](int microseconds, int blocks = 1024) { work<<<blocks, 128, 0, stream>>>(1000L * microseconds); };
    launch(1);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    for (int n = 0; n < 20; n++) launch(50);
    cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&steps, graph);
    cudaDeviceSynchronize();
    if (pattern == "slow-start") usleep(300000);

    for (int step = 0; step < 30; step++) {
        nvtxRangePush("step");
        if (pattern == "busy" || pattern == "slow-start") {  // one synchronisation for each long kernel is harmless
            launch(2000), cudaStreamSynchronize(stream);
        } else if (pattern == "graph") {
            cudaGraphLaunch(steps, stream);
        } else if (pattern == "overlapped") {
            launch(2000), cudaMemcpyAsync(device, pinned, BYTES, cudaMemcpyHostToDevice, copies);
            cudaDeviceSynchronize();
        } else if (pattern == "pinned" || pattern == "pageable") {
            cudaMemcpyAsync(device, pattern == "pinned" ? pinned : pageable, BYTES, cudaMemcpyHostToDevice, stream);
            launch(500), cudaStreamSynchronize(stream);
        } else if (pattern == "synchronise") {
            for (int n = 0; n < 30; n++) launch(30), cudaDeviceSynchronize(), spin(15);
        } else if (pattern == "read-back") {
            for (int n = 0; n < 30; n++) launch(30), cudaMemcpy(pageable, device, 4, cudaMemcpyDeviceToHost);
        } else if (pattern == "tiny") {
            for (int n = 0; n < 100; n++) touch<<<4, 128, 0, stream>>>(device), spin(4);
        } else if (pattern == "input") {
            nvtxRangePush("load batch"), spin(3000), nvtxRangePop();
            launch(1000), cudaStreamSynchronize(stream);
        } else if (pattern == "allocate") {
            char* scratch;
            cudaMalloc(&scratch, 16 * BYTES), launch(200), cudaFree(scratch);
        } else if (pattern == "small-batch") {
            launch(2000, 4);
        } else if (pattern == "managed") {
            memset(managed, step, BYTES);
            touch<<<BYTES / 64 / 128, 128, 0, stream>>>(managed), cudaStreamSynchronize(stream);
        }
        nvtxRangePop();
    }
    return cudaDeviceSynchronize();
}
