#include "tests/support/harness.h"

TestSuite(tensor, .init = test_require_backend);

typedef struct ledger {
  int allocations;
  int releases;
  uint64_t bytes;
  void *stream;
  bool is_full;
} ledger;

static void *allocate(void *context, nbk_device device, uint64_t bytes, void *stream) {
  (void)device;
  ledger *self = context;
  if (self->is_full) return NULL;
  *self = (ledger){self->allocations + 1, self->releases, bytes, stream, false};
  return self;
}

static void release(void *context, nbk_device device, void *data, uint64_t bytes, void *stream) {
  (void)device;
  ledger *self = context;
  self->releases += data == self && bytes == self->bytes && stream == self->stream;
}

Test(tensor, an_allocator_gets_back_what_it_gave_once) {
  ledger calls = {0};
  nbk_allocator allocator = {sizeof allocator, 0, &calls, allocate, release};
  const nbk_tensor_options options = {sizeof options, NBK_TENSOR_STREAM_ORDERED, &allocator,
                                      &allocator};
  nbk_tensor first;
  REQUIRE_OK(nbk_tensor_create(&first, NBK_F6_E2M3, nbk_cuda(3), 2, (int64_t[]){3, 3}, &options));
  cr_assert(calls.allocations == 1 && calls.bytes == 7 && calls.stream == &allocator);
  cr_assert_eq(first.view.data, &calls);
  allocator.release = NULL;
  nbk_tensor second = nbk_tensor_move(&first);
  nbk_tensor_destroy(&first);
  cr_assert_eq(calls.releases, 0);
  nbk_tensor_destroy(&second);
  nbk_tensor_destroy(&second);
  cr_assert_eq(calls.releases, 1);
}

Test(tensor, empty_tensors_allocate_nothing) {
  ledger calls = {0};
  const nbk_allocator allocator = {sizeof allocator, 0, &calls, allocate, release};
  const nbk_tensor_options options = {.struct_size = sizeof options, .allocator = &allocator};
  nbk_tensor tensor;
  REQUIRE_OK(nbk_tensor_create(&tensor, NBK_F32, test_device(), 2, (int64_t[]){4, 0}, &options));
  nbk_tensor_destroy(&tensor);
  cr_assert(calls.allocations == 0 && calls.releases == 0);
  calls.is_full = true;
  EXPECT_REFUSAL(nbk_tensor_create(&tensor, NBK_F32, test_device(), 0, NULL, &options),
                 NBK_OUT_OF_MEMORY, "4 bytes");
}

// In a suite that sanitizer runs leave out, since they count a failed allocation as an error.
Test(large_tensor, running_out_of_memory_is_a_status, .init = test_require_backend) {
  nbk_tensor tensor;
  EXPECT_REFUSAL(
      nbk_tensor_create(&tensor, NBK_F64, test_device(), 1, (int64_t[]){INT64_C(1) << 50}, NULL),
      NBK_OUT_OF_MEMORY, "9007199254740992 bytes");
  cr_assert(!tensor.storage && !tensor.view.data);
  REQUIRE_OK(nbk_tensor_create(&tensor, NBK_F64, test_device(), 1, (int64_t[]){3}, NULL));
  cr_assert_eq((uintptr_t)tensor.view.data % 256, 0);
  nbk_tensor_destroy(&tensor);
}

Test(tensor, refusals) {
  nbk_tensor tensor;
  const int64_t huge[] = {INT64_C(1) << 32, INT64_C(1) << 32};
  EXPECT_REFUSAL(nbk_tensor_create(&tensor, NBK_U8, test_device(), 2, huge, NULL), NBK_TOO_LARGE,
                 "2^56");
  EXPECT_REFUSAL(nbk_tensor_create(&tensor, NBK_U8, nbk_cuda(4096), 0, NULL, NULL), NBK_UNAVAILABLE,
                 "nbk_tensor_create");
  nbk_tensor_options options = {.struct_size = sizeof options, .flags = NBK_TENSOR_STREAM_ORDERED};
  EXPECT_REFUSAL(nbk_tensor_create(&tensor, NBK_U8, nbk_cpu(), 0, NULL, &options), NBK_UNSUPPORTED,
                 "GPU memory only");
  options = (nbk_tensor_options){.struct_size = sizeof options, .stream = &options};
  EXPECT_REFUSAL(nbk_tensor_create(&tensor, NBK_U8, nbk_cuda(0), 0, NULL, &options), NBK_INVALID,
                 "needs NBK_TENSOR_STREAM_ORDERED");
  const nbk_allocator half = {.struct_size = sizeof half, .allocate = allocate};
  options = (nbk_tensor_options){.struct_size = sizeof options, .allocator = &half};
  EXPECT_REFUSAL(nbk_tensor_create(&tensor, NBK_U8, nbk_cpu(), 0, NULL, &options), NBK_INVALID,
                 "release");
}
