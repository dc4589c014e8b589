#include "tests/support/backend.h"
#include "tests/support/cuda_check.cuh"

namespace {

// About 100 microseconds: long enough for the next launch to arrive and run.
constexpr long long kDelayCycles = 200000;

__global__ void copy_late(uint8_t *out, const uint8_t *in, int64_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  for (const long long start = clock64(); clock64() - start < kDelayCycles;) {
  }
  for (int64_t i = threadIdx.x; i < bytes; i += blockDim.x) out[i] = in[i];
}

cudaStream_t as_stream(void *stream) { return static_cast<cudaStream_t>(stream); }

}  // namespace

nbk_device test_device(void) { return nbk_cuda(0); }

int test_multiprocessors(void) {
  int count = 0;
  check_cuda(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, test_device().index));
  return count;
}

int64_t test_device_bytes(void) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check_cuda(cudaMemGetInfo(&free_bytes, &total_bytes));
  return static_cast<int64_t>(total_bytes - free_bytes);
}

void *test_stream_create(void) {
  cudaStream_t stream;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

void test_stream_destroy(void *stream) { check_cuda(cudaStreamDestroy(as_stream(stream))); }

void test_capture_begin(void *stream) {
  check_cuda(cudaStreamBeginCapture(as_stream(stream), cudaStreamCaptureModeGlobal));
}

void *test_capture_end(void *stream, int *nodes) {
  cudaGraph_t graph;
  cudaGraphExec_t replayable;
  size_t count = 0;
  check_cuda(cudaStreamEndCapture(as_stream(stream), &graph));
  check_cuda(cudaGraphGetNodes(graph, nullptr, &count));
  check_cuda(cudaGraphInstantiate(&replayable, graph, 0));
  check_cuda(cudaGraphDestroy(graph));
  *nodes = static_cast<int>(count);
  return replayable;
}

void test_graph_launch(void *graph, void *stream) {
  check_cuda(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), as_stream(stream)));
}

void test_graph_destroy(void *graph) {
  check_cuda(cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph)));
}

void test_copy_late(void *stream, void *out, const void *in, int64_t bytes) {
  copy_late<<<1, 1024, 0, as_stream(stream)>>>(static_cast<uint8_t *>(out),
                                               static_cast<const uint8_t *>(in), bytes);
  check_cuda(cudaGetLastError());
}
