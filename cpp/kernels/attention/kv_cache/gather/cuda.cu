// A thread gathers up to two packets of one head: in single accesses where heads are aligned.
#include "cpp/kernels/attention/kv_cache/gather/plan.h"
#include "cpp/kernels/attention/kv_cache/hadamard.cuh"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/packet.cuh"

namespace nbk::gather {
namespace {

constexpr int kThreads = 256;
constexpr int kPacket = 8;
constexpr int kOwned = 2;

struct Params {
  nbk_gather_plan plan;
  Divisor team;  // The threads of one head.
  Divisor heads;
  Divisor tokens;
  Divisor page_size;
  Divisor group;
};

template <nbk_dtype kCodes>
__device__ __forceinline__ void load_as(const uint8_t *data, int64_t position,
                                        float (&values)[kPacket]) {
  constexpr int kBits = nbk_dtype_bits(kCodes);
  Packet<kBits, kPacket> codes;
  codes.load(data + (position * kBits >> 3));
  nbk_unpack(kCodes, values, codes.words, kPacket);
}

__device__ __forceinline__ void load_values(const Params &params, nbk_cache_row row, int64_t column,
                                            float (&values)[kPacket]) {
  const nbk_cache_layout &cache = params.plan.cache;
  const int64_t from = nbk_cache_position(&cache.data, row, 0) + column;
  params.group.split(column);
  const nbk_group group = nbk_cache_group(&cache, row, column);
#define NBK_CASE(id) \
  case id: load_as<id>(cache.data.part.data, from, values); break;
  switch (cache.data.part.format.dtype) {
    NBK_CACHE_FORMATS(NBK_CASE)
    default: break;
  }
#undef NBK_CASE
#pragma unroll
  for (float &value : values) value = nbk_value_of(group, value);
}

template <nbk_dtype kOut>
__device__ __forceinline__ void store(const nbk_gather_plan &plan, int64_t position,
                                      const float (&values)[kPacket], nbk_overflow overflow) {
  constexpr int kBits = nbk_dtype_bits(kOut);
  Packet<kBits, kPacket> packet;
  nbk_pack(kOut, packet.words, values, kPacket, overflow);
  packet.store(plan.out.part.data + position * (kBits / 8));
}

// kOut is NBK_DTYPE_NONE for any format, strides and alignment.
template <nbk_dtype kOut>
__global__ void __launch_bounds__(kThreads) gather_heads(const __grid_constant__ Params params) {
  const nbk_gather_plan &plan = params.plan;
  const int64_t head_size = plan.cache.head_size;
  allow_next_kernel();
  int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t first = params.team.split(index) * kPacket;
  const int64_t second = first + params.team.value() * kPacket;
  const int64_t head = params.heads.split(index);
  const int64_t token = params.tokens.split(index);
  int64_t number = token;
  nbk_cache_row row = {-1, params.page_size.split(number), head};
  wait_for_earlier_kernels();
  if (index >= plan.table.batch) return;
  const nbk_request request =
      nbk_find_request(&plan.table, plan.cache.page_size, plan.tokens, index);
  if (token < request.length)
    row.page = nbk_find_page(&plan.table, request, number, plan.cache.pages);
  const int64_t to = nbk_row_start(&plan.out, index, token, head);
  const bool is_poisoned = plan.table.faults.poisons && (request.is_bad || token < request.length);
  const float missing = is_poisoned ? NAN : 0.0F;
  if constexpr (kOut == NBK_DTYPE_NONE) {
    nbk_gather_elements(&plan, to, row, first, nbk_min(first + kPacket, head_size), missing);
    if (second < head_size)
      nbk_gather_elements(&plan, to, row, second, nbk_min(second + kPacket, head_size), missing);
  } else {
    float values[kOwned][kPacket];
#pragma unroll
    for (int i = 0; i < kPacket; ++i) values[0][i] = values[1][i] = missing;
    if (row.page >= 0) load_values(params, row, first, values[0]);
    if (row.page >= 0 && second < head_size) load_values(params, row, second, values[1]);
    const nbk_overflow overflow = nbk_cache_overflow(&plan.cache);
    store<kOut>(plan, to + first, values[0], overflow);
    if (second < head_size) store<kOut>(plan, to + second, values[1], overflow);
  }
}

// For aligned heads with a Hadamard rotation or a tail. A thread has one packet, so neighbouring
// lanes hold a block. None leaves before the shuffles.
__global__ void __launch_bounds__(kThreads) gather_extended(const __grid_constant__ Params params) {
  const nbk_gather_plan &plan = params.plan;
  const nbk_cache_layout &cache = plan.cache;
  allow_next_kernel();
  int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t column = params.team.split(index) * kPacket;
  const int64_t head = params.heads.split(index);
  const int64_t token = params.tokens.split(index);
  int64_t number = token;
  nbk_cache_row row = {-1, params.page_size.split(number), head};
  const bool is_tail = column >= cache.data_size;
  float missing = 0.0F;
  wait_for_earlier_kernels();
  if (index < plan.table.batch) {
    const nbk_request request = nbk_find_request(&plan.table, cache.page_size, plan.tokens, index);
    if (token < request.length) row.page = nbk_find_page(&plan.table, request, number, cache.pages);
    if (plan.table.faults.poisons && (request.is_bad || token < request.length)) missing = NAN;
  }
  float values[kPacket];
#pragma unroll
  for (float &value : values) value = missing;
  if (row.page >= 0 && !is_tail) load_values(params, row, column, values);
  if (row.page >= 0 && is_tail) {
    load_as<NBK_BF16>(cache.tail.part.data,
                      nbk_cache_position(&cache.tail, row, column - cache.data_size), values);
  }
  if (cache.hadamard) {
#pragma unroll
    for (float &value : values) value = nbk_gather_saturated(value);
    kv_cache::hadamard(values, cache.hadamard);
  }
  if (index >= plan.table.batch) return;
  const int64_t to = nbk_row_start(&plan.out, index, token, head) + column;
  const nbk_overflow overflow = is_tail ? NBK_OVERFLOW_NONFINITE : NBK_OVERFLOW_SATURATE;
  switch (plan.out.part.format.dtype) {
    case NBK_F32: return store<NBK_F32>(plan, to, values, overflow);
    case NBK_F16: return store<NBK_F16>(plan, to, values, overflow);
    default: return store<NBK_BF16>(plan, to, values, overflow);
  }
}

Kernel<Params> kernel_for(nbk_dtype packets) {
  switch (packets) {
    case NBK_F32: return gather_heads<NBK_F32>;
    case NBK_F16: return gather_heads<NBK_F16>;
    case NBK_BF16: return gather_heads<NBK_BF16>;
    default: return gather_heads<NBK_DTYPE_NONE>;
  }
}

}  // namespace
}  // namespace nbk::gather

nbk_status nbk_gather_cuda(const nbk_gather_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::gather;
  const nbk_cache_layout &cache = plan->cache;
  const bool has_tail = nbk_cache_has_tail(&cache);
  const bool has_packets = cache.head_size % kPacket == 0 &&
                           nbk_rows_align(&plan->out, kWidestAccess) &&
                           nbk_rows_align(&cache.data, cache.data.part.format.bits * kPacket / 8) &&
                           (!has_tail || nbk_rows_align(&cache.tail, kWidestAccess));
  const bool is_extended = has_packets && (has_tail || cache.hadamard > 0);
  const int64_t team = nbk_div_ceil(cache.head_size, is_extended ? kPacket : kOwned * kPacket);
  const Params params = {*plan,
                         Divisor(team),
                         Divisor(cache.heads),
                         Divisor(plan->tokens),
                         Divisor(cache.page_size),
                         Divisor(cache.group)};
  const nbk_dtype packets = has_packets ? plan->out.part.format.dtype : NBK_DTYPE_NONE;
  const int64_t threads = plan->table.batch * plan->tokens * cache.heads * team;
  return launch(*context, is_extended ? gather_extended : kernel_for(packets),
                nbk_div_ceil(threads, kThreads), kThreads, params);
}

nbk_status nbk_gather_cuda_load(nbk_queue queue) {
  const nbk_dtype variants[] = {NBK_F32, NBK_F16, NBK_BF16, NBK_DTYPE_NONE};
  for (const nbk_dtype variant : variants)
    NBK_TRY(nbk::preload(queue, nbk::gather::kernel_for(variant)));
  return nbk::preload(queue, nbk::gather::gather_extended);
}
