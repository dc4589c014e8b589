#include "bench/random_model.h"

#include <string.h>

#include "bench/bench.h"

enum { MX_GROUP = 32 };

// Random codes have an RMS of 2.9, so this scale makes them as large as the plain weights.
static void make_mxfp4(const random_model *self, nbk_quantized *out, nbk_tensor *backing,
                       const int64_t *shape, const nbk_fill_options *options) {
  const int64_t count = shape[0] * shape[1] * shape[2];
  const int64_t groups[] = {shape[0], shape[1], shape[2] / MX_GROUP};
  require(nbk_tensor_create(backing, NBK_U8, self->device, 1,
                            (int64_t[]){count / 2 + count / MX_GROUP}, NULL));
  const uint8_t *bytes = backing->view.data;
  *out = (nbk_quantized){.struct_size = sizeof *out, .group = {1, 1, MX_GROUP}};
  require(nbk_view_init(&out->codes, bytes, NBK_F4_E2M1, self->device, 3, shape, NULL));
  require(
      nbk_view_init(&out->scales, bytes + count / 2, NBK_F8_E8M0, self->device, 3, groups, NULL));
  require(nbk_fill_bits(NULL, &out->codes, options));
  require(nbk_fill_constant(NULL, &out->scales, 0x1p-8));
}

// A norm's weight comes to 1, and the convolution passes on about the mean of its inputs.
static double mean_of(const random_model *self, const char *name) {
  if (strstr(name, "conv1d")) return 0.25;
  return strstr(name, "norm") && (!self->has_norm_offset || strstr(name, "linear_attn"));
}

static bool load(void *context, nbk_quantized *out, nbk_tensor *backing, const char *name,
                 int32_t rank, const int64_t *shape) {
  random_model *self = context;
  const nbk_fill_options options = {sizeof options, .seed = ++self->seed};
  if (rank == 3 && self->is_mxfp4) {
    make_mxfp4(self, out, backing, shape, &options);
  } else {
    // Random attention averages the context, and would soon give every token the same hidden state
    // and so the same experts. A large embedding keeps them apart.
    const double deviation = self->has_experts && strstr(name, "embed_tokens") ? 2 : 0.01;
    require(nbk_tensor_create(backing, NBK_BF16, self->device, rank, shape, NULL));
    require(nbk_fill_normal(NULL, &backing->view, mean_of(self, name), deviation, &options));
    *out = (nbk_quantized){.struct_size = sizeof *out, .codes = backing->view};
  }
  require(nbk_synchronize(self->device, NULL));
  return true;
}

// A layer's experts are made all at once.
static bool has(void *context, const char *name) {
  (void)context;
  return !strstr(name, "experts.0.");
}

llama_source random_model_source(random_model *model) {
  return (llama_source){.context = model, .load = load, .has = has};
}
