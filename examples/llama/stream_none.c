// Stands in for stream_cuda.c in a build without CUDA.
#include "examples/llama/error.h"
#include "examples/llama/stream.h"

static bool unavailable(void) { return FAIL("this build has no CUDA"); }

bool llama_stream_create(void **stream, int32_t gpu) {
  (void)stream, (void)gpu;
  return unavailable();
}

bool llama_graph_capture(void **graph, void *stream, bool (*enqueue)(const void *context),
                         const void *context) {
  (void)graph, (void)stream, (void)enqueue, (void)context;
  return unavailable();
}

bool llama_graph_launch(void *graph, void *stream) {
  (void)graph, (void)stream;
  return unavailable();
}

void llama_graph_destroy(void *graph) { (void)graph; }

void llama_stream_destroy(void *stream) { (void)stream; }
