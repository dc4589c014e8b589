// Bad group indices and unequal pairs: the CPU refuses them, and a GPU gives NaN and a status.
#include <stdlib.h>

#include "tests/kernels/matmul/call.h"

TestSuite(matmul_index, .init = test_require_backend);

typedef struct watch {
  test_tensor status;
  nbk_exec exec;
} watch;

static watch start_watch(const matmul_call *call) {
  watch self = {test_tensor_create(NBK_U32, CONTIGUOUS(1)), matmul_exec(call, NULL)};
  surround(&self.status, 0);
  test_set(&self.status.expected, 0, 0);
  test_tensor_upload(&self.status);
  self.exec.device_status = self.status.view.data;
  return self;
}

static void end_watch(watch *self, uint32_t status, const char *what) {
  test_set(&self->status.expected, 0, test_on_gpu() ? status : 0);
  test_tensor_verify(&self->status, what);
  test_tensor_destroy(&self->status);
}

static void expect_nan(test_tensor *tensor, const char *what) {
  const int64_t count = nbk_view_count(&tensor->view);
  if (!tensor->estimates) tensor->estimates = calloc((size_t)count, sizeof *tensor->estimates);
  REQUIRE(tensor->estimates, "out of memory");
  for (int64_t i = 0; i < count; ++i) tensor->estimates[i] = (test_estimate){NAN, 0};
  test_tensor_verify(tensor, what);
}

// The first run leaves finite results, and shows that sound weights set no status.
static void start(matmul_call *call, const char *scheme, unsigned flags) {
  matmul_call_init(call, (matmul_case){scheme, 3, 37, 256, .flags = flags});
  test_directly(&call->call, 1);
  watch seen = start_watch(call);
  REQUIRE_OK(test_weight_make(&call->weights[0], flags & IN_PLACE, &seen.exec));
  REQUIRE_OK(call->call.run(&call->call, &seen.exec));
  end_watch(&seen, 0, "the status of a sound weight");
}

static void check_bad_index(int32_t group, const char *words) {
  matmul_call call;
  start(&call, "u4 act-order", 0);
  test_weight *weight = &call.weights[0];
  const nbk_view *index = &weight->parts[GROUP_INDEX].expected;
  int64_t column = 200;
  while (value_at(index, 0, column) == group) ++column;
  set_value_at(index, 0, column, group);
  watch seen = start_watch(&call);
  if (test_on_gpu()) {
    test_tensor plain = test_tensor_create(NBK_F32, CONTIGUOUS(call.which.n, call.which.k));
    surround(&plain, 1);
    test_tensor_upload(&plain);
    EXPECT_REFUSAL(test_weight_make(weight, false, NULL), NBK_INVALID, "a group index");
    REQUIRE_OK(test_weight_make(weight, false, &seen.exec));
    REQUIRE_OK(call.call.run(&call.call, NULL));
    REQUIRE_OK(nbk_weight_dequantize(NULL, &plain.view, &weight->weight, NULL));
    expect_nan(&call.out, "a matmul with a bad index");
    expect_nan(&plain, "dequantizing with a bad index");
    test_tensor_destroy(&plain);
  } else {
    EXPECT_REFUSAL(test_weight_make(weight, false, &seen.exec), NBK_INVALID, words);
    test_tensor_verify(&weight->buffer, "a refused packing");
  }
  test_tensor_verify_guards(&weight->buffer, words);
  end_watch(&seen, NBK_FAULT_INDEX, words);
  matmul_call_destroy(&call);
}

static void check_unequal(const char *scheme, unsigned flags, int part) {
  matmul_call call;
  start(&call, scheme, UP | flags);
  // An exchange leaves every group its size.
  const nbk_view *view = &call.weights[1].parts[part].expected;
  const int64_t last = view->shape[0] - 1;
  const uint64_t code = code_at(view, 0, last);
  int64_t other = last;
  while (code_at(view, 0, other) == code) --other;
  set_code_at(view, 0, last, code_at(view, 0, other));
  set_code_at(view, 0, other, code);
  REQUIRE_OK(test_weight_make(&call.weights[1], flags & IN_PLACE, NULL));
  watch seen = start_watch(&call);
  if (test_on_gpu()) {
    REQUIRE_OK(call.call.run(&call.call, &seen.exec));
    expect_nan(&call.out, call.call.label);
    REQUIRE_OK(call.call.run(&call.call, NULL));
    EXPECT_REFUSAL(nbk_synchronize(test_device(), NULL), NBK_INVALID,
                   part == TABLE ? "a code table" : "a group index");
  } else {
    EXPECT_REFUSAL(call.call.run(&call.call, &seen.exec), NBK_INVALID,
                   part == TABLE ? "tables of weight and options->up differ"
                                 : "group indices of weight and options->up differ");
    test_tensor_verify(&call.out, call.call.label);
  }
  end_watch(&seen, part == TABLE ? NBK_FAULT_CODE_TABLE : NBK_FAULT_INDEX, call.call.label);
  matmul_call_destroy(&call);
}

Test(matmul_index, bad_indices_and_unequal_pairs) {
  check_bad_index(2, "is 2, and there are 2 groups");
  check_bad_index(-1, "is -1, and there are 2 groups");
  check_bad_index(INT32_MAX, "is 2147483647, and there are 2 groups");
  check_bad_index(1, "more than in->group[1], 128, columns in group 1");
  check_unequal("nf4", 0, TABLE);
  check_unequal("table8 g64", 0, TABLE);
  check_unequal("table8 row", IN_PLACE, TABLE);
  check_unequal("u4 act-order", 0, GROUP_INDEX);
  check_unequal("u8 act-order", NORM, GROUP_INDEX);
}
