// Runs one call of any op in each of the ways that an engine would, and checks every byte.
#ifndef TESTS_SUPPORT_HARNESS_H
#define TESTS_SUPPORT_HARNESS_H

#include "tests/support/backend.h"
#include "tests/support/expect.h"

// How a tensor lies in its buffer.
typedef struct test_layout {
  int32_t rank;
  int64_t shape[NBK_MAX_RANK];
  int64_t strides[NBK_MAX_RANK];
  int64_t offset;      // Elements from an aligned address to the lowest element.
  int32_t byte_shift;  // Misaligns the elements themselves.
} test_layout;

test_layout contiguous(int32_t rank, const int64_t *shape);
#define CONTIGUOUS(...) contiguous(COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

// What a reduction should give for one element. NaN passes only where `value` is NaN.
typedef struct test_estimate {
  double value;
  double bound;
} test_estimate;

// The bound of an element that may hold anything.
enum { TEST_UNSPECIFIED = -1 };

// A tensor on the back end between guard bytes, with a host copy of what its buffer should hold.
// With NBK_TEST_EXACT_BUFFERS set there are no guards, so that a sanitizer sees stray reads too.
typedef struct test_tensor {
  nbk_view view;
  nbk_view expected;
  nbk_tensor buffer;
  nbk_tensor expected_buffer;
  test_estimate *estimates;  // Optional, and owned. They stand in for the expected elements.
  bool *kept;        // Optional, and owned. The elements of an output that the op must leave alone.
  bool is_constant;  // The op is promised so, and test_every_way never makes it late.
} test_tensor;

test_tensor test_tensor_create(nbk_dtype dtype, test_layout layout);
test_tensor test_tensor_create_on(nbk_device device, nbk_dtype dtype, test_layout layout);
void test_tensor_destroy(test_tensor *tensor);

// Fills the expected buffer, guards and gaps included, with random bytes.
void test_tensor_scramble(test_tensor *tensor, uint64_t *random);
void test_tensor_upload(test_tensor *tensor);

// Fails unless the whole buffer is as expected, where in an element any NaN matches any NaN. A test
// goes on after elements that miss their estimates.
void test_tensor_verify(test_tensor *tensor, const char *label);

// For contiguous memory whose contents are the op's own business: checks only the bytes around it.
void test_tensor_verify_guards(test_tensor *tensor, const char *label);

// Elements of a host view, by row-major index.
uint64_t test_get(const nbk_view *view, int64_t index);
void test_set(const nbk_view *view, int64_t index, uint64_t code);

enum { TEST_MOST_OPERANDS = 16 };

typedef struct test_call {
  char label[384];
  const void *parameters;
  test_tensor *inputs[TEST_MOST_OPERANDS];  // Each list ends at the first NULL.
  test_tensor *outputs[TEST_MOST_OPERANDS];
  void (*fill)(const struct test_call *call, uint64_t *random);  // The inputs' expected views.
  void (*predict)(const struct test_call *call);                 // The outputs' expected views.
  nbk_status (*run)(const struct test_call *call, const nbk_exec *exec);
} test_call;

// Creates `tensor`, lists it as the call's next input, and returns its view.
const nbk_view *test_add_input(test_call *call, test_tensor *tensor, nbk_dtype dtype,
                               test_layout layout);

// For `predict`: the call meets a fault with these NBK_FAULT bits. The harness then checks them in
// a status word, and also runs the call without one, which the CPU must refuse and a GPU report.
void test_predict_fault(uint32_t bits);

// For `predict`: whether this is that run on a GPU, where results that used a bad index are NaN.
bool test_poisons(void);

// Once, on the default stream. Every output element starts as the complement of its right value, or
// as NaN if it has an estimate.
void test_directly(const test_call *call, uint64_t seed);

// With launch overlap. `late` holds noise until the kernel just before the op, which ends late,
// restores it.
void test_overlapped(const test_call *call, test_tensor *late, uint64_t seed, void *stream);

// Also on its own stream, overlapped with a late producer, and replayed from a graph with new data.
void test_every_way(const test_call *call, uint64_t seed);

// Two calls with separate tensors, many times at once from two threads.
void test_in_two_threads(const test_call *first, const test_call *second);

#endif  // TESTS_SUPPORT_HARNESS_H
