// What the functions of weight.h refuse, and that they then write nothing.
#include "tests/kernels/common/weights.h"

TestSuite(weight_refusal, .init = test_require_backend);

static test_weight made;

// Copies of sound arguments, for a test to spoil.
static nbk_quantized in;
static nbk_view buffer;
static nbk_weight out;

static void reset(void) {
  in = made.source;
  buffer = made.buffer.view;
}

static void set_up(const char *scheme) {
  test_weight_init(&made, weight_scheme_named(scheme), NBK_F16, 6, 96, DENSE, 1);
  REQUIRE_OK(test_weight_make(&made, false, NULL));
  if (made.buffer.view.data) test_tensor_upload(&made.buffer);
  out = made.weight;
  reset();
}

static void check_nothing_written(void) {
  cr_expect(memcmp(&out, &made.weight, sizeof out) == 0, "a refusal changed the weight");
  if (made.buffer.view.data) test_tensor_verify(&made.buffer, "a refused packing");
  test_weight_destroy(&made);
}

#define REFUSED(change, call, status, words) \
  do {                                       \
    change;                                  \
    EXPECT_REFUSAL(call, status, words);     \
    reset();                                 \
  } while (0)

#define NOT_PLAIN(change, ...) REFUSED(change, nbk_weight_init(&out, &in.codes), __VA_ARGS__)
#define NOT_IN_PLACE(change, ...) REFUSED(change, nbk_weight_init_quantized(&out, &in), __VA_ARGS__)
#define NOT_PACKED(change, ...) \
  REFUSED(change, nbk_weight_pack(NULL, &out, &buffer, &in, NULL), __VA_ARGS__)

static void refuse_plain(void) {
  set_up("plain");
  EXPECT_REFUSAL(nbk_weight_init(NULL, &in.codes), NBK_INVALID, "nbk_weight_init: out is NULL");
  EXPECT_REFUSAL(nbk_weight_init(&out, NULL), NBK_INVALID, "in is NULL");
  NOT_PLAIN(in.codes.data = NULL, NBK_INVALID, "its data is NULL");
  NOT_PLAIN(in.codes.dtype = NBK_F64, NBK_UNSUPPORTED, "in is f64, and must be f16, bf16 or f32");
  NOT_PLAIN(in.codes.dtype = NBK_I8, NBK_UNSUPPORTED, "use nbk_weight_init_quantized");
  NOT_PLAIN(in.codes.rank = 1, NBK_INVALID, "in has shape [6], and must be a matrix");
  NOT_PLAIN(in.codes.shape[0] = (1 << 30) + 1, NBK_TOO_LARGE, "the limit is 2^30 for each axis");
  NOT_PLAIN(in.codes.shape[1] = (1 << 30) + 1, NBK_TOO_LARGE, "the limit is 2^30 for each axis");
  check_nothing_written();
}

static void refuse_in_place(void) {
  set_up("i8 g32");
  EXPECT_REFUSAL(nbk_weight_init_quantized(NULL, &in), NBK_INVALID, "out is NULL");
  EXPECT_REFUSAL(nbk_weight_init_quantized(&out, NULL), NBK_INVALID, "in is NULL");
  NOT_IN_PLACE(in.codes.dtype = NBK_I4, NBK_UNSUPPORTED, "i4, which cannot be used in place");
  NOT_IN_PLACE(in.group[1] = 40, NBK_UNSUPPORTED, "in->group[1] is 40, no multiple of 16");
  NOT_IN_PLACE(in.scales.data = NULL, NBK_INVALID, "in->scales has elements");
  NOT_IN_PLACE(in.scales.shape[1] = 2, NBK_INVALID, "in->scales has shape [6, 2]");
  if (test_on_gpu())
    NOT_IN_PLACE(in.scales = made.parts[SCALES].expected, NBK_INVALID, "unpinned host memory");
  check_nothing_written();
  set_up("u8 act-order");
  NOT_IN_PLACE((void)0, NBK_UNSUPPORTED, "in->group_index cannot be used in place");
  NOT_PACKED(in.scales.shape[1] = in.zero_points.shape[1] = 1 << 26, NBK_TOO_LARGE, "2^30 in all");
  NOT_PACKED(in.scales.shape[1] = in.zero_points.shape[1] = 0, NBK_INVALID, "one or more");
  NOT_PACKED(in.group[1] = 0, NBK_INVALID, "most columns in one");
  check_nothing_written();
}

static void refuse_packing(void) {
  set_up("i4 g32");
  uint64_t bytes;
  EXPECT_REFUSAL(nbk_weight_packed_size(NULL, &in, nbk_cpu(), NULL), NBK_INVALID, "bytes is NULL");
  EXPECT_REFUSAL(nbk_weight_packed_size(&bytes, NULL, nbk_cpu(), NULL), NBK_INVALID, "in is NULL");
  EXPECT_REFUSAL(nbk_weight_packed_size(&bytes, &in, nbk_cuda(-1), NULL), NBK_INVALID, "index -1");
  EXPECT_REFUSAL(nbk_weight_pack(NULL, &out, &buffer, &in, &(nbk_weight_pack_options){8, 2}),
                 NBK_UNSUPPORTED, "options->flags is 0x2");
  EXPECT_REFUSAL(nbk_weight_pack(NULL, NULL, &buffer, &in, NULL), NBK_INVALID, "out is NULL");
  EXPECT_REFUSAL(nbk_weight_pack(NULL, &out, NULL, &in, NULL), NBK_INVALID, "buffer is NULL");
  EXPECT_REFUSAL(nbk_weight_pack(NULL, &out, &buffer, NULL, NULL), NBK_INVALID, "in is NULL");
  NOT_PACKED(--buffer.shape[0], NBK_INVALID, "and this matrix needs");
  NOT_PACKED(buffer.dtype = NBK_I8, NBK_INVALID, "must be contiguous u8");
  NOT_PACKED(buffer.strides[0] = 2, NBK_INVALID, "must be contiguous u8");
  NOT_PACKED(in.scales.data = buffer.data, NBK_INVALID, "buffer and in->scales overlap");
  NOT_PACKED(in.codes.data = NULL, NBK_INVALID, "in->codes has elements");
  NOT_PACKED(in.codes.dtype = NBK_F16, NBK_UNSUPPORTED, "in->codes is f16");
  NOT_PACKED(in.flags = 2, NBK_UNSUPPORTED, "in->flags is 0x2");
  NOT_PACKED((in.group[1] = 8, in.scales.shape[1] = 12), NBK_UNSUPPORTED, "groups of 8 columns");
  NOT_PACKED((in.group[1] = 0, in.codes.rank = in.scales.rank = 1), NBK_INVALID, "be a matrix");
  if (test_on_gpu()) NOT_PACKED(buffer = made.buffer.expected, NBK_INVALID, "unpinned host memory");
  check_nothing_written();
}

static void refuse_dequantizing(void) {
  set_up("i4 g32");
  test_tensor target = test_tensor_create(NBK_BF16, CONTIGUOUS(6, 96));
  surround(&target, 1);
  test_tensor_upload(&target);
  nbk_view plain;
  nbk_weight weight;
  nbk_dequantize_options options;
#define NOT_DEQUANTIZED(change, ...)                                         \
  REFUSED((plain = target.view, weight = out,                                \
           options = (nbk_dequantize_options){sizeof options, 0}, (change)), \
          nbk_weight_dequantize(NULL, &plain, &weight, &options), __VA_ARGS__)
  EXPECT_REFUSAL(nbk_weight_dequantize(NULL, NULL, &out, NULL), NBK_INVALID, "out is NULL");
  EXPECT_REFUSAL(nbk_weight_dequantize(NULL, &target.view, NULL, NULL), NBK_INVALID, "in is NULL");
  NOT_DEQUANTIZED(weight.rows = 5, NBK_INVALID, "nbk_weight_dequantize: in was changed");
  NOT_DEQUANTIZED(plain.shape[1] = 95, NBK_INVALID, "out has shape [6, 95] and in has [6, 96]");
  NOT_DEQUANTIZED(plain.dtype = NBK_I16, NBK_UNSUPPORTED, "out is i16");
  NOT_DEQUANTIZED(plain.strides[0] = 1, NBK_INVALID, "may overlap itself");
  NOT_DEQUANTIZED(plain.data = buffer.data, NBK_INVALID, "out and in overlap");
  NOT_DEQUANTIZED(options.overflow = 3, NBK_INVALID, "options->overflow is 3");
  test_tensor_verify(&target, "a refused dequantize");
  test_tensor_destroy(&target);
  check_nothing_written();
}

Test(weight_refusal, bad_arguments) {
  refuse_plain();
  refuse_in_place();
  refuse_packing();
  refuse_dequantizing();
}
