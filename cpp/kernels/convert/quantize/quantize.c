#include <nibkern/kernels/convert/quantize/quantize.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/convert/quantize/plan.h"

enum {
  FIRST_OPTIONS_SIZE = 12,
  LARGEST_UNSHARED_GROUP = 65536,
  SHARE_SIZE = 32768,
  MOST_SHARES = 2048
};

typedef struct request {
  nbk_quantized_parts quantized;
  nbk_operands operands;
  nbk_scale_rule rule;
  bool computes_scales;
  bool computes_tensor_scale;
} request;

static bool has(const request *self, int part) { return self->quantized.parts[part].view != NULL; }

static nbk_status refuse_if(const request *self, bool unsupported, const char *why) {
  return unsupported ? NBK_FAIL(NBK_UNSUPPORTED, self->operands.op, "%s", why) : NBK_OK;
}

static bool can_hold_zero_points(nbk_format format, nbk_format codes) {
  if (format.kind == NBK_KIND_FLOAT) return format.bits >= 16;
  return format.bits >= 8 && nbk_int_min(format) <= nbk_int_min(codes) &&
         nbk_int_max(format) >= nbk_int_max(codes);
}

// Refuses the combinations for which no rule says how to compute a scale.
static nbk_status check_computable(const request *self) {
  const nbk_quantized *out = &self->quantized.known;
  const nbk_format codes = nbk_format_of(out->codes.dtype);
  const bool shifted = has(self, NBK_PART_ZERO_POINTS);
  const bool tabled = has(self, NBK_PART_TABLE);
  const bool signs = codes.dtype == NBK_U1 && !shifted && !tabled;
  const bool powers = out->scales.dtype == NBK_F8_E8M0;
  NBK_TRY(refuse_if(self, has(self, NBK_PART_OFFSETS) || has(self, NBK_PART_GROUP_INDEX),
                    "out has offsets or a group index, which need NBK_SCALE_SUPPLIED"));
  NBK_TRY(
      refuse_if(self, codes.kind == NBK_KIND_UNSIGNED && !shifted && !tabled && !signs,
                "unsigned codes need zero points or a table, or they would lose negative values"));
  NBK_TRY(refuse_if(self, shifted && (codes.kind == NBK_KIND_FLOAT || tabled),
                    "zero points are computed only for integer codes with no table"));
  NBK_TRY(refuse_if(
      self, shifted && !can_hold_zero_points(nbk_format_of(out->zero_points.dtype), codes),
      "computed zero points need f32, f16, bf16, or a whole-byte integer that holds every code"));
  NBK_TRY(refuse_if(self, powers && (shifted || signs || has(self, NBK_PART_TENSOR_SCALE)),
                    "f8_e8m0 scales are not computed with zero points, signs or a tensor scale"));
  NBK_TRY(refuse_if(
      self,
      self->computes_tensor_scale && (shifted || signs || out->scales.dtype != NBK_F8_E4M3 ||
                                      out->tensor_scale.dtype != NBK_F32),
      "a computed tensor scale is f32, over f8_e4m3 scales with no zero points or signs"));
  NBK_TRY(refuse_if(self, self->rule == NBK_SCALE_ROUND_UP && !powers,
                    "NBK_SCALE_ROUND_UP needs f8_e8m0 scales"));
  return refuse_if(
      self,
      self->rule == NBK_SCALE_FULL_RANGE && (codes.kind != NBK_KIND_SIGNED || shifted || powers),
      "NBK_SCALE_FULL_RANGE needs signed codes, no zero points, and scales other than f8_e8m0");
}

static nbk_status read_request(request *self, const char *op, const nbk_quantized *out,
                               const nbk_quantize_options *given) {
  nbk_quantize_options options;
  NBK_TRY(nbk_read_sized(op, "options", given, FIRST_OPTIONS_SIZE, &options, sizeof options));
  if (options.flags & ~(uint32_t)NBK_QUANTIZE_SUPPLIED_TENSOR_SCALE) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "options->flags is 0x%x, which has unknown bits",
                    options.flags);
  }
  if (options.rule < NBK_SCALE_DEFAULT || options.rule > NBK_SCALE_FULL_RANGE) {
    return NBK_FAIL(NBK_INVALID, op, "options->rule is %d, which is no rule", options.rule);
  }
  NBK_TRY(nbk_read_quantized(op, "out", out, &self->quantized));
  if (options.flags && !has(self, NBK_PART_TENSOR_SCALE)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "NBK_QUANTIZE_SUPPLIED_TENSOR_SCALE is set, but there is no out->tensor_scale");
  }
  self->operands = (nbk_operands){.op = op};
  self->rule = options.rule;
  self->computes_scales = options.rule != NBK_SCALE_SUPPLIED;
  self->computes_tensor_scale =
      self->computes_scales && has(self, NBK_PART_TENSOR_SCALE) && !options.flags;
  return self->computes_scales ? check_computable(self) : NBK_OK;
}

int64_t nbk_quantize_shares(int64_t group_size) {
  return group_size <= LARGEST_UNSHARED_GROUP
             ? 1
             : nbk_min(nbk_div_ceil(group_size, SHARE_SIZE), MOST_SHARES);
}

static int64_t shares_in_all(int64_t groups, int64_t group_size) {
  const int64_t shares = nbk_quantize_shares(group_size);
  return shares > 1 ? groups * shares : 0;
}

static uint64_t workspace_bytes(const request *self) {
  const nbk_quantized *out = &self->quantized.known;
  const int64_t count = nbk_view_count(&out->codes);
  if (!self->computes_scales || count == 0) return 0;
  int64_t group_size = 1;
  for (int32_t axis = 0; axis < out->codes.rank; ++axis) group_size *= nbk_group_extent(out, axis);
  const int64_t shares = nbk_max(shares_in_all(nbk_view_count(&out->scales), group_size),
                                 self->computes_tensor_scale ? shares_in_all(1, count) : 0);
  // One more leaves room to align them.
  return shares > 0 ? (uint64_t)(shares + 1) * sizeof(nbk_share) : 0;
}

nbk_status nbk_quantize_workspace(uint64_t *bytes, const nbk_quantized *out,
                                  const nbk_quantize_options *options) {
  NBK_REQUIRE_POINTER(__func__, bytes);
  request self;
  NBK_TRY(read_request(&self, __func__, out, options));
  *bytes = workspace_bytes(&self);
  return NBK_OK;
}

static nbk_status find_shares(const request *self, const nbk_launch_context *context,
                              nbk_quantize_plan *plan) {
  const uint64_t bytes = workspace_bytes(self);
  if (!context->on_gpu || bytes == 0) return NBK_OK;
  NBK_TRY(nbk_check_workspace(&self->operands, context, bytes));
  uint8_t *start = context->workspace;
  plan->shares = (nbk_share *)(void *)(start + -(uintptr_t)start % sizeof(nbk_share));
  return NBK_OK;
}

// Refuses sub-byte codes of which two GPU threads would share a byte.
static nbk_status find_run(const request *self, nbk_quantize_plan *plan) {
  const nbk_quantized_layout *layout = &plan->quantizer.layout;
  const nbk_part *codes = &layout->parts[NBK_PART_CODES];
  const int32_t bits = codes->format.bits;
  bool rows_start_bytes = (codes->step == 1 || bits == 8) && codes->start * bits % 8 == 0;
  for (int32_t i = 1; i < layout->rank; ++i)
    rows_start_bytes &= layout->axes[i].step[NBK_PART_CODES] * bits % 8 == 0;
  plan->run = layout->axes[0].extent * (rows_start_bytes ? 1 : layout->rows);
  return refuse_if(
      self, !rows_start_bytes && !nbk_view_is_contiguous(&self->quantized.known.codes),
      "sub-byte out->codes must be contiguous, or have contiguous rows that each start a byte");
}

static void find_limits(const request *self, nbk_quantize_plan *plan) {
  const nbk_limits codes = nbk_limits_of(plan->quantizer.layout.parts[NBK_PART_CODES].format);
  const nbk_limits scales = nbk_limits_of(plan->quantizer.layout.parts[NBK_PART_SCALES].format);
  plan->quantizer.lowest_code = (float)codes.lowest;
  plan->quantizer.highest_code = (float)codes.max + (self->rule == NBK_SCALE_FULL_RANGE ? 0.5F : 0);
  // Signs are never divided by their scale, and a group of zeros needs a scale of 0.
  plan->quantizer.least_scale =
      plan->quantizer.layout.is_signs ? 0 : (float)nbk_max(scales.min_positive, FLT_MIN);
  plan->quantizer.greatest_scale = (float)scales.max;
}

nbk_status nbk_quantize(const nbk_exec *exec, const nbk_quantized *out, const nbk_view *in,
                        const nbk_quantize_options *options) {
  request self;
  NBK_TRY(read_request(&self, __func__, out, options));
  self.quantized.parts[NBK_PART_PLAIN].view = in;
  unsigned outputs = 1U << NBK_PART_CODES;
  if (self.computes_scales) outputs |= 1U << NBK_PART_SCALES | 1U << NBK_PART_ZERO_POINTS;
  if (self.computes_tensor_scale) outputs |= 1U << NBK_PART_TENSOR_SCALE;
  nbk_quantize_plan plan = {.computes_scales = self.computes_scales,
                            .computes_tensor_scale = self.computes_tensor_scale,
                            .quantizer.rounds_up = self.rule == NBK_SCALE_ROUND_UP};
  nbk_launch_context context;
  NBK_TRY(nbk_plan_quantized(&self.operands, exec, &self.quantized, outputs, &plan.quantizer.layout,
                             &context));
  if (plan.quantizer.layout.rows == 0) return NBK_OK;

  if (!context.on_gpu && !nbk_table_ascends(&plan.quantizer.layout)) {
    return NBK_FAIL(NBK_INVALID, __func__, "out->table does not ascend");
  }
  NBK_TRY(find_run(&self, &plan));
  NBK_TRY(find_shares(&self, &context, &plan));
  find_limits(&self, &plan);
  if (context.on_gpu) return nbk_quantize_cuda(&plan, &context);
  nbk_quantize_cpu(&plan);
  return NBK_OK;
}
