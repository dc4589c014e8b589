// Packing loses nothing and costs little room.
#include <inttypes.h>
#include <stdio.h>

#include "tests/kernels/common/weights.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

TestSuite(weight, .init = test_require_backend);
TestSuite(weight_sweep, .init = test_require_backend);

typedef struct weight_case {
  const char *scheme;
  int64_t n;
  int64_t k;
  nbk_dtype out;
  placement weight_at;
  placement out_at;
  bool in_place;
  bool is_noise;  // Any bits at all in the codes and quant params: NaN, infinite, subnormal.
  nbk_overflow overflow;
} weight_case;

typedef struct unpacking {
  test_weight weight;
  test_tensor out;
  test_tensor right;
  nbk_dequantize_options options;
} unpacking;

static void fill_nothing(const test_call *call, uint64_t *random) {
  (void)call;
  (void)random;
}

static void predict(const test_call *call) {
  const unpacking *self = call->parameters;
  for (int64_t i = 0; i < nbk_view_count(&self->out.view); ++i)
    test_set(&self->out.expected, i, test_get(&self->right.expected, i));
}

static nbk_status run(const test_call *call, const nbk_exec *exec) {
  const unpacking *self = call->parameters;
  return nbk_weight_dequantize(exec, &self->out.view, &self->weight.weight, &self->options);
}

static void find_right(unpacking *self, const char *label) {
  const nbk_quantized *source = &self->weight.source;
  const nbk_cast_options rule = {
      .struct_size = sizeof rule,
      .overflow = self->options.overflow ? self->options.overflow : NBK_OVERFLOW_SATURATE};
  surround(&self->right, 0);
  test_tensor_upload(&self->right);
  REQUIRE_OK(source->scales.dtype ? nbk_dequantize(NULL, &self->right.view, source, &self->options)
                                  : nbk_cast(NULL, &self->right.view, &source->codes, &rule));
  test_tensor_verify_guards(&self->right, label);
}

// Packing must have left the source alone, and must no longer need it.
static void overwrite_source(test_weight *weight, const char *label) {
  uint64_t random = 1;
  test_tensor_verify_guards(&weight->buffer, label);
  for (test_tensor *part = weight->parts; part < weight->parts + PARTS; ++part) {
    if (!part->view.dtype) continue;
    test_tensor_verify(part, label);
    test_tensor_scramble(part, &random);
    test_tensor_upload(part);
  }
}

static void check(weight_case which, uint64_t seed, bool every_way) {
  const weight_scheme *scheme = weight_scheme_named(which.scheme);
  unpacking self = {.options = {sizeof self.options, which.overflow}};
  test_call call = {.parameters = &self,
                    .outputs = {&self.out},
                    .fill = fill_nothing,
                    .predict = predict,
                    .run = run};
  snprintf(call.label, sizeof call.label,
           "\"%s\" N=%" PRId64 " K=%" PRId64 " to %s%s%s (w %s, out %s, overflow %d)", which.scheme,
           which.n, which.k, nbk_dtype_name(which.out), which.in_place ? " in-place" : "",
           which.is_noise ? " noise" : "", placement_name(which.weight_at),
           placement_name(which.out_at), which.overflow);
  test_weight *weight = &self.weight;
  test_weight_init(weight, scheme, seed % 2 ? NBK_F16 : NBK_BF16, which.n, which.k, which.weight_at,
                   seed);
  for (int i = CODES; which.is_noise && i < PARTS; ++i) {
    if (i != GROUP_INDEX) test_tensor_scramble(&weight->parts[i], &seed);
  }
  REQUIRE(test_weight_make(weight, which.in_place, NULL) == NBK_OK, "%s: %s", call.label,
          nbk_last_error());
  self.right = test_tensor_create(which.out, CONTIGUOUS(which.n, which.k));
  self.out = test_tensor_create(which.out, place_matrix(which.out_at, which.n, which.k));
  find_right(&self, call.label);
  if (weight->buffer.view.data) overwrite_source(weight, call.label);
  (every_way ? test_every_way : test_directly)(&call, seed);
  if (every_way && weight->buffer.view.data) {
    void *stream = test_stream_create();
    test_overlapped(&call, &weight->buffer, seed, stream);
    test_stream_destroy(stream);
  }
  test_tensor_destroy(&self.right);
  test_tensor_destroy(&self.out);
  test_weight_destroy(weight);
}

Test(weight, every_codec_in_every_way) {
  const weight_case cases[] = {{"plain", 5, 70, .out = NBK_F32},
                               {"plain packed", 19, 203, .out = NBK_BF16},
                               {"i8 row", 5, 70, NBK_F16, .in_place = true},
                               {"u8 g64 zeros", 17, 256, .out = NBK_BF16},
                               {"e4m3 blocks", 130, 144, .out = NBK_F16},
                               {"mxfp6 e2m3", 3, 99, NBK_F32, .weight_at = SHIFTED},
                               {"i4 g128", 33, 384, .out = NBK_BF16},
                               {"u4 g128 everything", 20, 131, NBK_F64, .out_at = STRIDED},
                               {"u4 act-order", 18, 300, .out = NBK_F16},
                               {"i4 g24", 2, 100, NBK_F8_E4M3, .weight_at = REVERSED},
                               {"nf4", 16, 128, NBK_BF16, .out_at = ODD_BYTES},
                               {"nvfp4", 0, 32, .out = NBK_F32}};
  for (int i = 0; i < COUNT_OF(cases); ++i) check(cases[i], (uint64_t)i, true);
}

Test(weight_sweep, dequantizes_as_its_source) {
  const nbk_dtype formats[] = {NBK_F32, NBK_BF16, NBK_F16, NBK_F64, NBK_F8_E5M2};
  const int64_t shapes[][2] = {{32, 256}, {131, 141}, {7, 1107}, {1, 1}, {19, 272}, {3, 0}};
  uint64_t random = 1;
  for (const weight_scheme *scheme = weight_schemes; scheme->name; ++scheme) {
    for (int i = 0; i < COUNT_OF(shapes); ++i) {
      weight_case which = {scheme->name, shapes[i][0], shapes[i][1], NBK_F32, .is_noise = i == 4};
      if (i % 4 != 0) {
        which.out = formats[random_int(&random, 0, COUNT_OF(formats) - 1)];
        which.weight_at = (placement)random_int(&random, 0, PLACEMENTS - 1);
        which.out_at = (placement)random_int(&random, 0, PLACEMENTS - 1);
        which.in_place = i == 2 && works_in_place(scheme);
      }
      which.overflow = random_int(&random, 0, 2);
      check(which, random, false);
    }
  }
}

// A GPU sorts these in several windows, and then not at all.
Test(weight_sweep, long_rows_with_a_map) {
  check((weight_case){"u4 act-order", 18, 6400, .out = NBK_BF16}, 1, false);
  check((weight_case){"u4 act-order", 3, 37000, .out = NBK_F32}, 2, false);
}

// A GPU widens codes to 4 or 8 bits, groups to multiples of 16, and the odd quant param to f32.
static double room_for(const weight_scheme *scheme, const nbk_quantized *source, bool on_gpu) {
  const int bits = oracle_bits(scheme->codes);
  double param_bits = 0;
  const nbk_dtype params[] = {scheme->scales, scheme->zero_points, scheme->offsets};
  for (int i = 0; i < COUNT_OF(params); ++i) param_bits += oracle_bits(params[i]);
  const double count = (double)nbk_view_count(&source->codes);
  if (!on_gpu) return (count * bits + (double)nbk_view_count(&source->scales) * param_bits) / 8;
  const int64_t group = scheme->group[1] ? scheme->group[1] : 128;
  const int64_t slots = nbk_round_up(group, 16);
  const double span = (double)nbk_gcd(slots, 128);
  if (scheme->zero_points) param_bits += 32 - oracle_bits(scheme->zero_points);
  return count * (double)slots / (double)group * ((bits <= 4 ? 4 : 8) + param_bits / span) / 8;
}

// Sizes need no memory, and so no GPU.
Test(weight_sweep, packed_size_is_near_the_sources) {
  for (const weight_scheme *scheme = weight_schemes; scheme->name; ++scheme) {
    if (!scheme->codes) continue;
    test_weight weight;
    test_weight_init(&weight, scheme, NBK_F16, 1, 4096, DENSE, 1);
    nbk_quantized source = weight.source;
    test_weight_destroy(&weight);
    source.codes.shape[0] = 4096;
    source.scales.shape[0] = scheme->group[0] ? nbk_div_ceil(4096, scheme->group[0]) : 1;
    source.zero_points.shape[0] = source.offsets.shape[0] = source.scales.shape[0];
    for (int on_gpu = 0; on_gpu < 2; ++on_gpu) {
      uint64_t bytes;
      REQUIRE_OK(nbk_weight_packed_size(&bytes, &source, on_gpu ? nbk_cuda(0) : nbk_cpu(), NULL));
      const double room = room_for(scheme, &source, on_gpu);
      EXPECT((double)bytes <= 1.05 * room, "\"%s\" takes %" PRIu64 " bytes on the %s, for %.0f",
             scheme->name, bytes, on_gpu ? "GPU" : "CPU", room);
    }
  }
}
