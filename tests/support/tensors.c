#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/harness.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

enum { GUARD_BYTES = 256 };

test_layout contiguous(int32_t rank, const int64_t *shape) {
  test_layout layout = {.rank = rank};
  int64_t stride = 1;
  for (int32_t axis = rank - 1; axis >= 0; --axis) {
    layout.shape[axis] = shape[axis];
    layout.strides[axis] = stride;
    stride *= shape[axis];
  }
  return layout;
}

test_tensor test_tensor_create(nbk_dtype dtype, test_layout layout) {
  return test_tensor_create_on(test_device(), dtype, layout);
}

test_tensor test_tensor_create_on(nbk_device device, nbk_dtype dtype, test_layout layout) {
  int64_t first = layout.offset;
  int64_t span = layout.offset + 1;
  for (int32_t axis = 0; axis < layout.rank; ++axis) {
    const int64_t reach = nbk_max(layout.shape[axis] - 1, 0) * layout.strides[axis];
    if (reach < 0) first -= reach;
    span += imaxabs(reach);
  }
  const int64_t guard = getenv("NBK_TEST_EXACT_BUFFERS") ? 0 : GUARD_BYTES;
  const int64_t bytes = 2 * guard + layout.byte_shift + nbk_div_ceil(span * oracle_bits(dtype), 8);
  test_tensor tensor = {0};
  REQUIRE_OK(nbk_tensor_create(&tensor.buffer, NBK_U8, device, 1, &bytes, NULL));
  REQUIRE_OK(nbk_tensor_create(&tensor.expected_buffer, NBK_U8, nbk_cpu(), 1, &bytes, NULL));
  const int64_t start = guard + layout.byte_shift;
  REQUIRE_OK(nbk_view_init(&tensor.view, (uint8_t *)tensor.buffer.view.data + start, dtype, device,
                           layout.rank, layout.shape, layout.strides));
  tensor.view.offset = first;
  tensor.expected = tensor.view;
  tensor.expected.device = nbk_cpu();
  tensor.expected.data = (uint8_t *)tensor.expected_buffer.view.data + start;
  return tensor;
}

void test_tensor_destroy(test_tensor *tensor) {
  nbk_tensor_destroy(&tensor->buffer);
  nbk_tensor_destroy(&tensor->expected_buffer);
  free(tensor->estimates);
  free(tensor->kept);
  tensor->estimates = NULL;
  tensor->kept = NULL;
}

void test_tensor_scramble(test_tensor *tensor, uint64_t *random) {
  uint8_t *bytes = tensor->expected_buffer.view.data;
  for (int64_t i = 0; i < tensor->expected_buffer.view.shape[0]; ++i)
    bytes[i] = (uint8_t)random_bits(random);
}

void test_tensor_upload(test_tensor *tensor) {
  REQUIRE_OK(nbk_copy(NULL, &tensor->buffer.view, &tensor->expected_buffer.view));
  REQUIRE_OK(nbk_synchronize(tensor->view.device, NULL));
}

static int64_t first_bit(const nbk_view *view, int64_t index) {
  int64_t position = view->offset;
  for (int32_t axis = view->rank - 1; axis >= 0; --axis) {
    position += index % view->shape[axis] * view->strides[axis];
    index /= view->shape[axis];
  }
  return position * oracle_bits(view->dtype);
}

uint64_t test_get(const nbk_view *view, int64_t index) {
  const uint8_t *bytes = view->data;
  const int bits = oracle_bits(view->dtype);
  const int64_t first = first_bit(view, index);
  uint64_t code = 0;
  if (bits >= 8) memcpy(&code, bytes + first / 8, (size_t)bits / 8);
  for (int i = 0; bits < 8 && i < bits; ++i) {
    code |= (uint64_t)(bytes[(first + i) / 8] >> (first + i) % 8 & 1) << i;
  }
  return code;
}

void test_set(const nbk_view *view, int64_t index, uint64_t code) {
  uint8_t *bytes = view->data;
  const int bits = oracle_bits(view->dtype);
  const int64_t first = first_bit(view, index);
  if (bits >= 8) memcpy(bytes + first / 8, &code, (size_t)bits / 8);
  for (int i = 0; bits < 8 && i < bits; ++i) {
    uint8_t *byte = &bytes[(first + i) / 8];
    const int at = (int)((first + i) % 8);
    *byte = (uint8_t)((*byte & ~(1U << at)) | (code >> i & 1) << at);
  }
}

// Estimates let an output's bits vary. With NBK_TEST_HASHES set, a hash of them is appended to that
// file, so that two builds can be compared.
static void record_hash(const test_tensor *tensor, const nbk_view *elements, const char *label) {
  const char *path = getenv("NBK_TEST_HASHES");
  if (!path) return;
  uint64_t hash = 0;
  for (int64_t i = 0; i < nbk_view_count(elements); ++i) {
    if (tensor->estimates[i].bound == TEST_UNSPECIFIED) continue;
    hash ^= test_get(elements, i);
    hash = random_bits(&hash);
  }
  FILE *file = fopen(path, "a");
  REQUIRE(file, "cannot open %s", path);
  fprintf(file, "%s/%s\t%s\t%016" PRIx64 "\n", criterion_current_suite->name,
          criterion_current_test->name, label, hash);
  REQUIRE(fclose(file) == 0, "cannot write %s", path);
}

// Reports the first miss and the box around all of them, then takes the elements as expected.
static void check_estimates(test_tensor *tensor, const nbk_view *elements, const char *label) {
  const int64_t columns = elements->rank > 0 ? elements->shape[elements->rank - 1] : 1;
  int64_t misses = 0;
  int64_t first = 0;
  int64_t last = 0;
  int64_t left = columns;
  int64_t right = 0;
  for (int64_t i = 0; i < nbk_view_count(elements); ++i) {
    const uint64_t code = test_get(elements, i);
    const double got = oracle_double(elements->dtype, code);
    const test_estimate wanted = tensor->estimates[i];
    test_set(&tensor->expected, i, code);
    if (got == wanted.value || fabs(got - wanted.value) <= wanted.bound) continue;
    if (wanted.bound == TEST_UNSPECIFIED || (isnan(got) && isnan(wanted.value))) continue;
    if (misses++ == 0) first = i;
    last = i;
    left = nbk_min(left, i % columns);
    right = nbk_max(right, i % columns);
  }
  EXPECT(misses == 0,
         "%s: [%" PRId64 ", %" PRId64 "] is %.9g, not %.9g within %.2g; %" PRId64
         " wrong in [%" PRId64 "..%" PRId64 ", %" PRId64 "..%" PRId64 "]",
         label, first / columns, first % columns,
         oracle_double(elements->dtype, test_get(elements, first)), tensor->estimates[first].value,
         tensor->estimates[first].bound, misses, first / columns, last / columns, left, right);
}

void test_tensor_verify(test_tensor *tensor, const char *label) {
  const nbk_view *wanted = &tensor->expected_buffer.view;
  const size_t bytes = (size_t)wanted->shape[0];
  nbk_tensor got;
  REQUIRE_OK(nbk_tensor_create(&got, NBK_U8, nbk_cpu(), 1, wanted->shape, NULL));
  REQUIRE_OK(nbk_copy(NULL, &got.view, &tensor->buffer.view));
  REQUIRE_OK(nbk_synchronize(tensor->view.device, NULL));
  nbk_view elements = tensor->expected;
  elements.data = (uint8_t *)got.view.data + ((uint8_t *)elements.data - (uint8_t *)wanted->data);
  if (tensor->estimates) {
    record_hash(tensor, &elements, label);
    check_estimates(tensor, &elements, label);
  }
  if (memcmp(got.view.data, wanted->data, bytes) != 0) {
    for (int64_t i = 0; i < nbk_view_count(&elements); ++i) {
      const uint64_t right = test_get(&tensor->expected, i);
      const uint64_t code = test_get(&elements, i);
      REQUIRE(oracle_same(elements.dtype, code, right),
              "%s: element %" PRId64 " is 0x%" PRIx64 ", not 0x%" PRIx64, label, i, code, right);
      test_set(&elements, i, right);
    }
    REQUIRE(memcmp(got.view.data, wanted->data, bytes) == 0, "%s: bits outside the view changed",
            label);
  }
  nbk_tensor_destroy(&got);
}

void test_tensor_verify_guards(test_tensor *tensor, const char *label) {
  REQUIRE_OK(nbk_copy(NULL, &tensor->expected, &tensor->view));
  REQUIRE_OK(nbk_synchronize(tensor->view.device, NULL));
  test_tensor_verify(tensor, label);
}
