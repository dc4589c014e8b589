// The back end under test. Tests are written once; a binary links backend_cpu.c or backend_cuda.cu.
#ifndef TESTS_SUPPORT_BACKEND_H
#define TESTS_SUPPORT_BACKEND_H

#include <nibkern.h>

NBK_BEGIN_C

nbk_device test_device(void);

static inline bool test_on_gpu(void) { return test_device().kind == NBK_DEVICE_CUDA; }

// Whether the back end is missing, and that is allowed.
bool test_may_skip(void);

// Every suite's init: skips or fails without the back end.
void test_require_backend(void);

// Whether kernels for sm_90a run: the card is sm_90, and the build's machine code for it is in use.
bool test_runs_sm90a(void);

// 0 on the CPU.
int test_multiprocessors(void);

// The GPU's memory that is in use, by every process. 0 on the CPU.
int64_t test_device_bytes(void);

// These are NULL, or do nothing, on the CPU.
void *test_stream_create(void);
void test_stream_destroy(void *stream);
void test_capture_begin(void *stream);
void *test_capture_end(void *stream, int *nodes);
void test_graph_launch(void *graph, void *stream);
void test_graph_destroy(void *graph);

// Copies with a kernel that lets the next one start at once, and writes only much later.
void test_copy_late(void *stream, void *out, const void *in, int64_t bytes);

NBK_END_C

#endif  // TESTS_SUPPORT_BACKEND_H
