// Turns a plan into the arguments that all of attention's kernels share.
#include <initializer_list>
#include <numeric>

#include "cpp/kernels/attention/params.cuh"
#include "cpp/kernels/attention/softmax.cuh"
#include "cpp/kernels/common/device/pairs.cuh"

namespace nbk::attention {
namespace {

Codec codec_for(nbk_dtype dtype) {
  switch (dtype) {
    case NBK_BF16: return Codec::kBf16;
    case NBK_F16: return Codec::kF16;
    case NBK_F8_E4M3: return Codec::kE4m3;
    case NBK_F8_E5M2: return Codec::kE5m2;
    case NBK_I8: return Codec::kInt8;
    default: return Codec::kInt4;
  }
}

Array array_of(const nbk_strided &view) {
  const nbk_part &part = view.part;
  const auto bytes = [&](int64_t elements) { return elements * part.format.bits / 8; };
  Array array = {};
  array.is_aligned = array.is_near = true;
  if (!part.data) return array;
  array.data = part.data + bytes(part.start);
  array.page_step = bytes(view.steps[0]);
  array.token_step = bytes(view.steps[1]);
  array.head_step = bytes(view.steps[2]);
  array.group_step = bytes(part.step);
  for (const int64_t step : {array.page_step, array.token_step, array.head_step})
    array.is_near &= step >= 0 && step <= UINT32_MAX;
  array.dtype = part.format.dtype;
  array.element_bytes = part.format.bits / 8;
  array.is_aligned = reinterpret_cast<uintptr_t>(part.data) % nbk_max(array.element_bytes, 1) == 0;
  return array;
}

Array heads_of(const nbk_strided &view, int64_t size) {
  Array array = array_of(view);
  if (size == 0) return array;
  array.head_bytes = static_cast<int>(size) * view.part.format.bits / 8;
  array.is_aligned = array.head_bytes % kPiece == 0 && nbk_rows_align(&view, kPiece);
  array.has_words = nbk_rows_align(&view, 4);
  return array;
}

KvOperand operand_of(const nbk_cache_layout &cache, bool has_tail) {
  const nbk_format format = cache.data.part.format;
  KvOperand operand = {};
  operand.codes = heads_of(cache.data, cache.data_size);
  operand.scales = array_of(cache.scales);
  operand.zero_points = array_of(cache.zero_points);
  operand.codec = codec_for(format.dtype);
  if (format.bits < 16) operand.scaling = cache.is_per_token ? Scaling::kToken : Scaling::kHead;
  if (has_tail && operand.codec == Codec::kE4m3) operand.scaling = Scaling::kValues;
  operand.is_bf16 = operand.codec == Codec::kBf16 || operand.scaling == Scaling::kValues;
  operand.groups = static_cast<int>(cache.groups);
  operand.group_reciprocal = static_cast<uint32_t>(nbk_div_ceil(1 << 16, cache.group / kOctet));
  if (format.kind == NBK_KIND_SIGNED) {
    operand.flip = format.bits == 8 ? 0x80808080U : 0x88888888U;
    operand.bias = static_cast<float>(1 << (format.bits - 1));
  }
  operand.shared_params =
      nbk_encode_pair(nbk_format_of(NBK_F16), operand.bias * -SmallIntegers<NBK_F16>::kUnit, 1,
                      NBK_OVERFLOW_NONFINITE);
  operand.inverse_unit = is_integer(operand.codec) ? 1 / SmallIntegers<NBK_F16>::kUnit : 1;
  return operand;
}

bool has_same_steps(const Array &a, const Array &b) {
  return a.page_step == b.page_step && a.token_step == b.token_step && a.head_step == b.head_step;
}

bool is_same(const Array &a, const Array &b) {
  return a.data == b.data && a.dtype == b.dtype && has_same_steps(a, b) &&
         a.group_step == b.group_step;
}

template <int kUnit>
SharedSteps<kUnit> shared_steps(const nbk_cache_layout &cache, const Array &first,
                                std::initializer_list<const Array *> others) {
  for (const Array *other : others) {
    if (!has_same_steps(first, *other)) return {};
  }
  if (!first.is_near || (first.page_step | first.token_step | first.head_step) % kUnit) return {};
  const int64_t last = nbk_max(cache.pages - 1, 0) * first.page_step +
                       (cache.page_size - 1) * first.token_step +
                       (cache.heads - 1) * first.head_step;
  const auto units = [](int64_t step) { return static_cast<uint32_t>(step / kUnit); };
  return {units(first.page_step), units(first.token_step), units(first.head_step),
          (last + first.head_bytes) / kUnit <= UINT32_MAX};
}

// Other codes of K are widened to an order of their own, which V cannot use.
bool can_share_stage(const Params &params) {
  const KvOperand &keys = params.kv[0];
  const KvOperand &values = params.kv[1];
  if (keys.codec != values.codec || !is_same(keys.codes, values.codes) ||
      values.codes.head_bytes > keys.codes.head_bytes)
    return false;
  return keys.scaling == Scaling::kNone ||
         (keys.scaling == Scaling::kValues && is_same(keys.scales, values.scales) &&
          params.plan.k.group == params.plan.v.group);
}

void describe_caches(const nbk_attention_plan &plan, Params &params) {
  const int64_t tail = plan.k.head_size - plan.k.data_size;
  params.kv[0] = operand_of(plan.k, tail > 0);
  params.kv[1] = operand_of(plan.v, tail > 0);
  params.tail = heads_of(plan.k.tail, tail);
  const nbk_head_sizes sizes = nbk_padded_heads(&plan);
  params.key_size = sizes.key;
  params.value_size = sizes.value;
  params.has_half_groups = true;
  for (const KvOperand &operand : params.kv) {
    params.has_half_groups &=
        operand.scales.element_bytes == 2 && operand.zero_points.element_bytes == 2;
  }
  params.shares_stage = can_share_stage(params);
  const KvOperand &keys = params.kv[0];
  const KvOperand &values = params.kv[1];
  params.code_steps = shared_steps<kPiece>(plan.k, keys.codes, {&values.codes});
  params.scale_steps = shared_steps<2>(plan.k, keys.scales,
                                       {&keys.zero_points, &values.scales, &values.zero_points});
  params.first_top = values.is_bf16                      ? OnlineSoftmax::kUnscaledTop
                     : values.scaling == Scaling::kToken ? OnlineSoftmax::kLeastTop
                                                         : OnlineSoftmax::kTopOfOne;
  params.query_terms = params.kv[0].is_bf16 && plan.q.part.format.dtype == NBK_F16 ? 2 : 1;
  params.query_factor = plan.scale * kLog2E * params.kv[0].inverse_unit;
  if (plan.k.hadamard) params.query_factor /= sqrtf(static_cast<float>(plan.k.hadamard));
}

void describe_workspace(const nbk_launch_context &context, const nbk_gpu &gpu, Params &params) {
  const nbk_attention_plan &plan = params.plan;
  // Prompts that each fill the card twice over are never split, which spares them the merge.
  const bool may_split =
      int64_t{plan.tokens_each} * plan.query_heads < int64_t{gpu.multiprocessors} * 2 * kMostRows;
  const nbk_partial_room room =
      nbk_find_partial_room(&plan, context.workspace && may_split ? context.workspace_bytes : 0);
  params.share = {1, INT32_MAX, 0, room.partials};
  params.most_segments = room.partials ? room.most_segments : 1;
  if (!room.partials || !context.workspace) return;
  constexpr int kFewHeads = 32;
  params.cuts_finest =
      plan.tokens_each == 1 && plan.table.batch * plan.k.heads <= kFewHeads &&
      int64_t{plan.tokens} * plan.query_heads * room.most_segments <= room.partials;
  uint8_t *start = static_cast<uint8_t *>(context.workspace) +
                   -reinterpret_cast<uintptr_t>(context.workspace) % NBK_PARTIAL_ALIGNMENT;
  params.splits = reinterpret_cast<nbk_kv_splits *>(start);
  params.partial_sums = reinterpret_cast<float *>(start + room.splits_bytes);
  params.partial_scales =
      reinterpret_cast<float2 *>(params.partial_sums + int64_t{room.partials} * params.value_size);
}

}  // namespace

Params make_params(const nbk_attention_plan &plan, const nbk_launch_context &context,
                   const nbk_gpu &gpu) {
  Params params = {};
  params.plan = plan;
  describe_caches(plan, params);
  describe_workspace(context, gpu, params);
  params.page_size = Divisor(nbk_min(plan.k.page_size, NBK_MOST_ATTENDED));
  params.gqa_ratio = Divisor(plan.gqa_ratio);
  params.heads = Divisor(plan.k.heads);
  params.close_heads = Divisor(std::gcd(plan.k.heads, 8));
  params.adjusts_scores = plan.soft_cap != 0 || plan.slopes.part.data;
  params.cap = plan.soft_cap * kLog2E;
  params.inverse_cap = plan.soft_cap != 0 ? 1 / params.cap : 0;
  const nbk_part &pages = plan.table.pages.part;
  params.has_plain_table = pages.format.bits == 32 &&
                           (pages.step == 1 || plan.table.entries == 1) &&
                           reinterpret_cast<uintptr_t>(pages.data) % 4 == 0;
  const nbk_part &lengths = plan.table.lengths.part;
  if (!plan.table.indptr.part.data && lengths.format.bits == 32 &&
      (lengths.step == 1 || plan.table.batch == 1) &&
      reinterpret_cast<uintptr_t>(lengths.data) % 4 == 0)
    params.plain_lengths = reinterpret_cast<const int *>(lengths.data) + lengths.start;
  params.has_aligned_q = nbk_rows_align(&plan.q, kPiece);
  params.has_aligned_out = nbk_rows_align(&plan.out, plan.out.part.format.bits / 4);
  params.has_out_pieces = plan.out.part.format.bits == 16 && nbk_rows_align(&plan.out, kPiece);
  return params;
}

int64_t size_grid(Params &params, int tile_rows, int64_t resident_blocks) {
  const nbk_attention_plan &plan = params.plan;
  params.tile_rows = Divisor(tile_rows);
  const int64_t row_blocks =
      plan.tokens_each
          ? plan.table.batch * nbk_div_ceil(int64_t{plan.tokens_each} * plan.gqa_ratio, tile_rows)
          : plan.table.batch + int64_t{plan.tokens} * plan.gqa_ratio / tile_rows;
  const int64_t whole =
      nbk_min(nbk_min(row_blocks, resident_blocks) * plan.k.heads, resident_blocks);
  return nbk_max(nbk_min(whole * params.most_segments, resident_blocks), 1);
}

}  // namespace nbk::attention
