#include <string.h>

#include "tests/support/backend.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

nbk_device test_device(void) { return nbk_cpu(); }
int test_multiprocessors(void) { return 0; }

int64_t test_device_bytes(void) { return 0; }
void *test_stream_create(void) { return NULL; }
void test_stream_destroy(void *stream) {}
void test_capture_begin(void *stream) {}
void test_graph_launch(void *graph, void *stream) {}
void test_graph_destroy(void *graph) {}

void *test_capture_end(void *stream, int *nodes) {
  *nodes = 0;
  return NULL;
}

void test_copy_late(void *stream, void *out, const void *in, int64_t bytes) {
  memcpy(out, in, (size_t)bytes);
}
