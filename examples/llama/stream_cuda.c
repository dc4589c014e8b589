#include <cuda_runtime_api.h>

#include "examples/llama/error.h"
#include "examples/llama/stream.h"

static bool cuda_ok(cudaError_t error, const char *action) {
  return error == cudaSuccess || FAIL("cannot %s: %s", action, cudaGetErrorString(error));
}

bool llama_stream_create(void **stream, int32_t gpu) {
  cudaStream_t created;
  TRY(cuda_ok(cudaSetDevice(gpu), "use the GPU"));
  TRY(cuda_ok(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "create a stream"));
  *stream = created;
  return true;
}

bool llama_graph_capture(void **graph, void *stream, bool (*enqueue)(const void *context),
                         const void *context) {
  cudaGraph_t recorded = NULL;
  cudaGraphExec_t ready = NULL;
  TRY(cuda_ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a capture"));
  const bool enqueued = enqueue(context);
  // The capture must end after a failure too, or the stream stays unusable.
  const cudaError_t ended = cudaStreamEndCapture(stream, &recorded);
  const bool ok = enqueued && cuda_ok(ended, "capture a graph") &&
                  cuda_ok(cudaGraphInstantiateWithFlags(&ready, recorded, 0), "build a graph");
  if (recorded) cudaGraphDestroy(recorded);
  *graph = ready;
  return ok && cuda_ok(cudaGraphUpload(ready, stream), "upload a graph");
}

bool llama_graph_launch(void *graph, void *stream) {
  return cuda_ok(cudaGraphLaunch(graph, stream), "launch a graph");
}

void llama_graph_destroy(void *graph) {
  if (graph) cudaGraphExecDestroy(graph);
}

void llama_stream_destroy(void *stream) {
  if (stream) cudaStreamDestroy(stream);
}
