// Decides whether the fused kernel can take a call and should be quicker, and launches it.
#include <cstdlib>
#include <initializer_list>

#include "cpp/kernels/attention/append_attention/params.cuh"
#include "cpp/kernels/attention/kv_cache/append/cuda.cuh"

namespace nbk::attention::fused {
namespace {

using Plan = nbk_append_attention_plan;

bool has_words(const nbk_strided &indices) {
  return reinterpret_cast<uintptr_t>(indices.part.data) % 4 == 0;
}

bool can_append(const Plan &plan) {
  const nbk_append_plan &append = plan.append;
  const nbk_attention_plan &attention = plan.attention;
  const nbk_dtype format = attention.q.part.format.dtype;
  for (int side = 0; side < NBK_SIDES; ++side) {
    const nbk_cache_layout &cache = append.sides[side].cache;
    const int64_t normed = append.norms[side].size;
    if (cache.heads == 0 || cache.head_size != attention.k.head_size ||
        cache.data_size != cache.head_size || cache.hadamard > 0 ||
        cache.data.part.format.dtype != format ||
        append.sides[side].in.part.format.dtype != format ||
        (normed > 0 && normed != cache.head_size))
      return false;
  }
  return append::has_packets(append) && append.tokens == attention.tokens &&
         append.capacity <= INT32_MAX && append.rope.table_rows <= INT32_MAX &&
         append.rope.axes <= 1 && append.rope.offset == 0 &&
         (append.rope.q_heads == 0 || plan.attends_q_out);
}

bool can_attend(const nbk_attention_plan &plan, const Params &params) {
  const int64_t size = plan.k.head_size;
  const nbk_table_layout &table = plan.table;
  const auto is_like_q = [&](const nbk_strided &array) {
    return array.part.format.dtype == plan.q.part.format.dtype && nbk_rows_align(&array, 4);
  };
  return (size == 64 || size == 128 || size == 256) && !plan.mask.part.data &&
         params.has_aligned_q && params.kv[0].codes.is_aligned && params.kv[1].codes.is_aligned &&
         params.code_steps.exist && params.has_plain_table && !table.indptr.part.data &&
         is_like_q(plan.out) && (!plan.gate.part.data || is_like_q(plan.gate));
}

// These two note in `fits` whether the steps have few enough bits.
Indices indices_of(const nbk_strided &given, bool &fits) {
  const nbk_part &part = given.part;
  if (!part.data) return {};
  const int words = part.format.bits / 32;
  fits &= has_words(given) && std::abs(part.step) <= INT32_MAX / 2 / kMostRequests;
  return {reinterpret_cast<const int *>(part.data) + part.start * words,
          static_cast<int>(part.step * words), words > 1};
}

Rows rows_of(const nbk_strided &given, bool has_heads, bool &fits) {
  const nbk_part &part = given.part;
  if (!part.data) return {};
  const int bytes = part.format.bits / 8;
  const auto narrow = [&](int64_t step) {
    fits &= step >= 0 && step <= UINT32_MAX / bytes;
    return static_cast<uint32_t>(step * bytes);
  };
  return {part.data + part.start * bytes, narrow(given.steps[has_heads ? 1 : 2]),
          has_heads ? narrow(given.steps[2]) : 0};
}

Input input_of(const nbk_strided &heads, const nbk_head_norm &norm, int64_t pairs, bool &fits) {
  return {rows_of(heads, true, fits),
          rows_of(norm.weights, false, fits).first,
          norm.weights.part.format.dtype,
          norm.epsilon,
          norm.weight_offset,
          norm.size > 0,
          static_cast<int>(pairs)};
}

// Returns whether it can.
bool describe(const Plan &plan, bool overlaps, OwnParams &params) {
  const nbk_append_plan &append = plan.append;
  const nbk_attention_plan &attention = plan.attention;
  const nbk_rotation &rope = append.rope;
  bool fits = attention.table.entries <= INT32_MAX;
  for (int side = 0; side < NBK_SIDES; ++side) {
    params.inputs[side] = input_of(append.sides[side].in, append.norms[side],
                                   side == NBK_SIDE_K ? rope.pairs : 0, fits);
  }
  params.inputs[kQueries] = plan.attends_q_out ? input_of(rope.q, append.q_norm, rope.pairs, fits)
                                               : input_of(attention.q, {}, 0, fits);
  for (const Input &input : params.inputs) params.has_norms |= input.is_normed;
  params.has_constant_indices = append.has_constant_indices && attention.is_table_constant;
  params.has_constant_cache = params.has_constant_indices && plan.has_constant_cache;
  params.warms_icache = overlaps && params.has_constant_cache;
  params.interleaves = rope.interleaves;
  params.has_f32_angles = rope.cos.part.format.dtype == NBK_F32;
  params.requests = attention.tokens;
  params.entries = static_cast<int>(attention.table.entries);
  params.pages = static_cast<int>(attention.k.pages);
  params.capacity = static_cast<int>(append.capacity);
  params.angle_rows = static_cast<int>(rope.table_rows);
  params.groups = Divisor(nbk_div_ceil(attention.gqa_ratio, kRows));
  params.lengths = indices_of(attention.table.lengths, fits);
  params.slots = indices_of(append.slots, fits);
  params.positions = indices_of(rope.positions, fits);
  params.table = rows_of(attention.table.pages, false, fits);
  params.cos = rows_of(rope.cos, false, fits);
  params.sin = rows_of(rope.sin, false, fits);
  params.q_out = rows_of(rope.q_out, true, fits);
  params.out = rows_of(attention.out, true, fits);
  params.gate = rows_of(attention.gate, true, fits);
  return fits && !params.lengths.is_wide;
}

// The blocks of a cluster that can have a segment.
int working_blocks(const nbk_attention_plan &plan) {
  const int all = nbk_segment_at(&plan, nbk_max(plan.longest - 1, 0)) + 1;
  const int in_window = nbk_div_ceil(plan.sliding_window - 1, kShortSegment) + 1;
  return nbk_min(nbk_min(all, in_window), kMostBlocks);
}

int64_t clusters_of(const nbk_attention_plan &plan) {
  return plan.tokens * plan.k.heads * nbk_div_ceil(plan.gqa_ratio, kRows);
}

// The kernel is made for latency, and streams a cache at under half the decode kernel's speed. So a
// block may have about two stages at most, whatever the lengths turn out to be.
bool is_quicker(const nbk_attention_plan &plan, const nbk_gpu &gpu) {
  const bool is_large = plan.k.head_size > 128;
  const int most_tokens = is_large ? 1280 : 4096;
  const bool has_short_segments = plan.longest <= plan.short_segments_end;
  const int most_window = has_short_segments ? most_tokens : is_large ? 256 : 512;
  return (plan.longest <= most_tokens || plan.sliding_window <= most_window) &&
         2 * clusters_of(plan) * working_blocks(plan) <= int64_t{3} * gpu.multiprocessors;
}

bool supports(const Plan &plan, const nbk_gpu &gpu) {
  const nbk_attention_plan &attention = plan.attention;
  return attention.tokens_each == 1 && !attention.query_starts.part.data &&
         attention.tokens <= kMostRequests && !plan.has_other_aliases &&
         is_quicker(attention, gpu) && can_append(plan);
}

nbk_status run(const Plan &plan, const nbk_launch_context &context) {
  const nbk_attention_plan &attention = plan.attention;
  nbk_gpu gpu;
  NBK_TRY(nbk_runtime_gpu(context.queue, &gpu));
  Params params = {};
  static_cast<attention::Params &>(params) = make_params(attention, context, gpu);
  if (!can_attend(attention, params) || !describe(plan, context.overlap, params))
    return launch_in_turn(plan, context);
  params.cluster_shift = 1;  // st.async is undefined outside a cluster.
  while (1 << params.cluster_shift < working_blocks(attention)) ++params.cluster_shift;
  const CompiledKernel compiled = compiled_kernel(params.key_size, attention.q.part.format.dtype);
  nbk_resources card;
  NBK_TRY(find_resources(context.queue, compiled.kernel, NBK_FAVOUR_SHARED, &card));
  const nbk_launch request = {reinterpret_cast<const void *>(compiled.kernel),
                              &params,
                              clusters_of(attention) << params.cluster_shift,
                              kWarps * kWarp,
                              context.overlap,
                              compiled.shared_bytes,
                              1 << params.cluster_shift};
  // A small share of a card may have no room for a cluster.
  int32_t resident;
  NBK_TRY(nbk_runtime_resident_clusters(context.queue, &request, &resident));
  return resident > 0 ? nbk_runtime_launch(context.queue, &request) : launch_in_turn(plan, context);
}

nbk_status load(nbk_queue queue) {
  for (const int head_size : {64, 128, 256}) {
    for (const nbk_dtype format : {NBK_F16, NBK_BF16}) {
      nbk_resources card;
      NBK_TRY(find_resources(queue, compiled_kernel(head_size, format).kernel, NBK_FAVOUR_SHARED,
                             &card));
    }
  }
  return NBK_OK;
}

const void *any_kernel() {
  return reinterpret_cast<const void *>(compiled_kernel(64, NBK_BF16).kernel);
}

}  // namespace

constexpr Variant<Plan> kVariant = {supports, run, load, 90, any_kernel};

}  // namespace nbk::attention::fused
