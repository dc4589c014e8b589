// Turns a plan into the arguments that all of attention's kernels share.
#include "cpp/kernels/attention/params.cuh"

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
  array.is_aligned = true;
  if (!part.data) return array;
  array.data = part.data + bytes(part.start);
  array.page_step = bytes(view.steps[0]);
  array.token_step = bytes(view.steps[1]);
  array.head_step = bytes(view.steps[2]);
  array.group_step = bytes(part.step);
  array.dtype = part.format.dtype;
  array.element_bytes = part.format.bits / 8;
  array.is_aligned = reinterpret_cast<uintptr_t>(part.data) % nbk_max(array.element_bytes, 1) == 0;
  return array;
}

bool is_run(const nbk_strided &view, int groups) {
  const int bytes = groups * view.part.format.bits / 8;
  return !view.part.data || (bytes <= 8 && nbk_rows_align(&view, bytes));
}

KvOperand operand_of(const nbk_cache_layout &cache) {
  const nbk_format format = cache.data.part.format;
  KvOperand operand = {};
  operand.codes = array_of(cache.data);
  operand.scales = array_of(cache.scales);
  operand.zero_points = array_of(cache.zero_points);
  operand.codec = codec_for(format.dtype);
  operand.head_bytes = static_cast<int>(cache.head_size) * format.bits / 8;
  operand.codes.is_aligned = operand.head_bytes % 16 == 0 && nbk_rows_align(&cache.data, 16);
  operand.codes.has_words = nbk_rows_align(&cache.data, 4);
  operand.groups = static_cast<int>(cache.groups);
  operand.has_runs = (operand.groups == 2 || operand.groups == kRunGroups) &&
                     is_run(cache.scales, operand.groups) &&
                     is_run(cache.zero_points, operand.groups);
  operand.group_reciprocal = nbk_parts(1 << 16, static_cast<uint32_t>(cache.group / kOctet));
  if (format.kind == NBK_KIND_SIGNED) {
    operand.flip = format.bits == 8 ? 0x80808080U : 0x88888888U;
    operand.bias = static_cast<float>(1 << (format.bits - 1));
  }
  return operand;
}

}  // namespace

Params make_params(const nbk_attention_plan &plan, void *workspace) {
  Params params = {};
  params.plan = plan;
  params.kv[0] = operand_of(plan.k);
  params.kv[1] = operand_of(plan.v);
  params.room = nbk_find_partial_room(&plan);
  if (params.room.partials) {
    const uintptr_t skip = -reinterpret_cast<uintptr_t>(workspace) % NBK_PARTIAL_ALIGNMENT;
    params.partial_sums = reinterpret_cast<float *>(static_cast<uint8_t *>(workspace) + skip);
    params.partial_scales =
        reinterpret_cast<float2 *>(params.partial_sums + params.room.partials * plan.v.head_size);
    params.discards_partials = plan.v.head_size % kLineFloats == 0 &&
                               plan.tokens * plan.query_heads >= NBK_DISCARDING_ROWS;
  }
  params.page_size = Divisor(nbk_min(plan.k.page_size, NBK_MOST_ATTENDED));
  params.gqa_ratio = Divisor(plan.gqa_ratio);
  params.heads = Divisor(plan.k.heads);
  params.cap = plan.soft_cap * kLog2E;
  params.missing_score = plan.table.faults.poisons ? NAN : -INFINITY;
  params.inverse_cap = plan.soft_cap != 0 ? 1 / params.cap : 0;
  const nbk_part &pages = plan.table.pages.part;
  params.has_plain_table = pages.format.bits == 32 &&
                           (pages.step == 1 || plan.table.entries == 1) &&
                           reinterpret_cast<uintptr_t>(pages.data) % 4 == 0;
  params.has_aligned_q = nbk_rows_align(&plan.q, 16);
  params.has_aligned_out = nbk_rows_align(&plan.out, plan.out.part.format.bits / 2);
  return params;
}

}  // namespace nbk::attention
