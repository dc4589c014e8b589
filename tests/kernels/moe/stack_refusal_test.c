// What the functions of a stack refuse, and that they then write nothing.
#include "tests/kernels/moe/stacks.h"

TestSuite(stack_refusal, .init = test_require_backend);

static test_stack fixture;

// Copies of the arguments, for a test to spoil.
static nbk_stack stack;
static nbk_view buffer;
static nbk_quantized in;
static nbk_stack_options options;
static int64_t experts, first;

static void reset(void) {
  stack = fixture.stack;
  buffer = fixture.buffer.view;
  in = test_stack_tensor(&fixture, 0);
  options = test_stack_options(&fixture, 0);
  experts = 3;
  first = 0;
}

// `in` is [3, 12, 96].
static void set_up(const char *scheme) {
  test_stack_init(&fixture, (stack_case){scheme, NBK_BF16, 3, 6, 96, JOINED, .is_at_once = true});
  reset();
}

static void check_nothing_written(void) {
  test_tensor_verify(&fixture.buffer, "a refused packing");
  test_stack_destroy(&fixture);
}

#define REFUSED_BY(call, change, status, words) \
  do {                                          \
    change;                                     \
    EXPECT_REFUSAL(call, status, words);        \
    reset();                                    \
  } while (0)

#define PACK_REFUSED(...) \
  REFUSED_BY(nbk_stack_pack(NULL, &stack, first, &in, &options), __VA_ARGS__)
#define INIT_REFUSED(...) \
  REFUSED_BY(nbk_stack_init(&stack, &buffer, experts, &in, &options), __VA_ARGS__)
#define SIZE_REFUSED(...) \
  REFUSED_BY(nbk_stack_size(&(uint64_t){0}, experts, &in, test_device(), &options), __VA_ARGS__)

Test(stack_refusal, descriptions) {
  set_up("plain");
  EXPECT_REFUSAL(nbk_stack_size(NULL, 3, &in, test_device(), NULL), NBK_INVALID, "bytes is NULL");
  EXPECT_REFUSAL(nbk_stack_init(NULL, &buffer, 3, &in, NULL), NBK_INVALID, "out is NULL");
  EXPECT_REFUSAL(nbk_stack_init(&stack, NULL, 3, &in, NULL), NBK_INVALID, "buffer is NULL");
  EXPECT_REFUSAL(nbk_stack_init(&stack, &buffer, 3, NULL, NULL), NBK_INVALID, "like is NULL");
  SIZE_REFUSED(options.struct_size = 8, NBK_INVALID, "struct_size");
  SIZE_REFUSED(options.flags = 1, NBK_UNSUPPORTED, "options->flags is 0x1");
  SIZE_REFUSED(options.reserved = 1, NBK_INVALID, "options->reserved must be 0");
  SIZE_REFUSED(options.part = 5, NBK_INVALID, "options->part is 5");
  SIZE_REFUSED(options.part = -1, NBK_INVALID, "options->part is -1");
  SIZE_REFUSED(experts = 0, NBK_INVALID, "experts is 0, and must be from 1 to 1088");
  SIZE_REFUSED(experts = 1089, NBK_TOO_LARGE, "experts is 1089");
  SIZE_REFUSED((in.codes.rank = 1, in.group[0] = 0), NBK_INVALID,
               "must be [rows, K] or [experts, rows, K]");
  SIZE_REFUSED(in.codes.shape[1] = 11, NBK_INVALID, "an even number of rows");
  SIZE_REFUSED(in.codes.shape[1] = 0, NBK_INVALID, "N and K must be 1 or more");
  SIZE_REFUSED(in.codes.shape[2] = 0, NBK_INVALID, "N and K must be 1 or more");
  SIZE_REFUSED(in.codes.shape[1] = (1 << 30) + 2, NBK_TOO_LARGE, "the limit is 2^29");
  SIZE_REFUSED(in.codes.shape[2] = (1 << 29) + 1, NBK_TOO_LARGE, "the limit is 2^29");
  SIZE_REFUSED((in.codes.shape[1] = in.codes.shape[2] = 1 << 26, experts = 1000), NBK_TOO_LARGE,
               "more than 2^56");
  SIZE_REFUSED(in.codes.dtype = NBK_F32, NBK_INVALID, "in->scales is absent");
  INIT_REFUSED(--buffer.shape[0], NBK_INVALID, "and this stack needs");
  INIT_REFUSED(experts = 4, NBK_INVALID, "and this stack needs");
  INIT_REFUSED(buffer.dtype = NBK_I8, NBK_INVALID, "must be contiguous u8");
  check_nothing_written();
}

Test(stack_refusal, tensors_that_do_not_fit) {
  set_up("u4 g32 zeros");
  PACK_REFUSED(++stack.experts, NBK_INVALID, "stack was changed");
  PACK_REFUSED(first = -1, NBK_INVALID, "first is -1");
  PACK_REFUSED(first = 1, NBK_INVALID, "first is 1 and in has 3 experts, but the stack has 3");
  PACK_REFUSED(first = INT64_MAX, NBK_INVALID, "but the stack has 3");
  PACK_REFUSED(options.part = NBK_STACK_WHOLE, NBK_INVALID, "the stack is gated");
  PACK_REFUSED(options.part = NBK_STACK_UP, NBK_INVALID,
               "matrices of [12, 96], and the stack of [6, 96]");
  PACK_REFUSED(in.codes.shape[2] = 95, NBK_INVALID, "matrices of [6, 95]");
  PACK_REFUSED(in.codes.dtype = NBK_I4, NBK_INVALID, "in->codes is i4, and in this stack it is u4");
  PACK_REFUSED(in.scales.dtype = NBK_BF16, NBK_INVALID, "in->scales is bf16");
  PACK_REFUSED(in.zero_points = (nbk_view){0}, NBK_INVALID, "in->zero_points is absent");
  PACK_REFUSED(in.offsets = in.scales, NBK_INVALID,
               "in->offsets is f16, and in this stack it is absent");
  PACK_REFUSED(in.group[2] = 40, NBK_INVALID,
               "3 groups of 40 columns, and one of this stack 3 of 32");
  PACK_REFUSED(in.scales.data = NULL, NBK_INVALID, "in->scales has elements, but its data is NULL");
  PACK_REFUSED(in.codes.data = (uint8_t *)buffer.data + 256, NBK_INVALID,
               "stack and in->codes overlap");
  if (test_on_gpu()) PACK_REFUSED(in.codes.device = nbk_cpu(), NBK_INVALID, "unpinned host memory");
  check_nothing_written();
}

Test(stack_refusal, a_tensor_scale_that_divides) {
  set_up("nvfp4");
  PACK_REFUSED(in.flags = NBK_QUANTIZED_DIVIDES, NBK_INVALID, "differ in NBK_QUANTIZED_DIVIDES");
  check_nothing_written();
}

// A GPU finds this as a fault.
Test(stack_refusal, a_group_index_that_overfills_a_group) {
  if (test_on_gpu()) cr_skip_test("the CPU refuses it");
  set_up("u8 act-order");
  const nbk_view *index = &fixture.sources[0].parts[GROUP_INDEX].expected;
  set_code_at(index, 0, 0, (code_at(index, 0, 0) + 1) % 3);
  EXPECT_REFUSAL(test_stack_pack(&fixture, NULL), NBK_INVALID, "puts more than");
  check_nothing_written();
}
