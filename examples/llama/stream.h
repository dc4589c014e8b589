// All that the engine needs of the CUDA runtime: a stream, and graphs captured from it.
#ifndef EXAMPLES_LLAMA_STREAM_H
#define EXAMPLES_LLAMA_STREAM_H

#include <nibkern.h>

// Also makes that GPU the thread's current one.
bool llama_stream_create(void **stream, int32_t gpu);

// Records what `enqueue` puts on the stream, without running it.
bool llama_graph_capture(void **graph, void *stream, bool (*enqueue)(const void *context),
                         const void *context);
bool llama_graph_launch(void *graph, void *stream);

// NULL is allowed.
void llama_graph_destroy(void *graph);
void llama_stream_destroy(void *stream);

#endif  // EXAMPLES_LLAMA_STREAM_H
