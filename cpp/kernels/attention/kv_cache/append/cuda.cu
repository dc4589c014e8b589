// The append for any strides and alignment, and the choice between it and the one in packets.
#include "cpp/kernels/attention/kv_cache/append/cuda.cuh"

namespace nbk::append {
namespace {

constexpr int64_t kMostBlocks = 65536;

__host__ __device__ int64_t tasks_per_head(const nbk_cache_layout &cache) {
  return cache.groups + nbk_cache_has_tail(&cache);
}

__host__ __device__ int64_t tasks_of(const nbk_append_side &side) {
  return side.cache.heads * tasks_per_head(side.cache);
}

__host__ __device__ int64_t tasks_per_token(const nbk_append_plan &plan) {
  return tasks_of(plan.sides[NBK_SIDE_K]) + tasks_of(plan.sides[NBK_SIDE_V]) + plan.rope.q_heads;
}

// The whole warp calls this. It has read all of the head by the time that any lane returns.
__device__ float inverse_rms_of(const nbk_head &head) {
  if (!head.norm) return 1;
  float squares = 0;
#pragma unroll 1
  for (int partial = lane_index(); partial < NBK_HEAD_PARTIALS; partial += kWarp)
    squares += nbk_partial_squares(head.norm, head.in, head.start, partial);
  return nbk_inverse_rms(head.norm, warp_sum(squares));
}

// A warp takes one group of K or V, one tail, or one head of Q.
__device__ __noinline__ void run_task(const nbk_append_plan &plan, int64_t token, int64_t number) {
  nbk_task task = {
      nbk_find_token(&plan, token, plan.rope.axes), number, 0, threadIdx.x % kWarp, kWarp, 1};
  if (number < plan.rope.q_heads) {
    task.inverse_rms = inverse_rms_of(nbk_task_query_head(&plan, task));
    return nbk_task_query(&plan, task);
  }
  if (task.token.slot < 0) return;
  number -= plan.rope.q_heads;
  const int side = number < tasks_of(plan.sides[NBK_SIDE_K]) ? NBK_SIDE_K : NBK_SIDE_V;
  if (side == NBK_SIDE_V) number -= tasks_of(plan.sides[NBK_SIDE_K]);
  const nbk_cache_layout &cache = plan.sides[side].cache;
  task.head = number / tasks_per_head(cache);
  task.group = number % tasks_per_head(cache);
  task.inverse_rms = inverse_rms_of(nbk_task_head(&plan, side, task));
  if (task.group == cache.groups) return nbk_task_tail(&plan, task);
  nbk_rotated_block block;
  block.first = -1;
  const nbk_range range = team_range(nbk_task_range(&plan, side, task, &block), kWarp);
  nbk_task_store(&plan, side, task, range, &block);
}

// With registers for four blocks, it spills.
__global__ void __launch_bounds__(kThreads, 3)
    append_elements(const __grid_constant__ nbk_append_plan plan) {
  allow_next_kernel();
  wait_for_earlier_kernels();
  const int64_t per_token = tasks_per_token(plan);
  const int64_t warps = int64_t{gridDim.x} * (kThreads / nbk::kWarp);
  for (int64_t task = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kWarp;
       task < plan.tokens * per_token; task += warps) {
    run_task(plan, task / per_token, task % per_token);
  }
}

}  // namespace
}  // namespace nbk::append

nbk_status nbk_append_cuda(const nbk_append_plan *plan, const nbk_launch_context *context) {
  using namespace nbk::append;
  const nbk_append_plan split = split_at_norm(*plan);
  if (has_packets(split)) return launch_packets(split, *context);
  const int64_t blocks = nbk_div_ceil(plan->tokens * tasks_per_token(*plan), kThreads / nbk::kWarp);
  return nbk::launch(*context, append_elements, nbk_min(blocks, kMostBlocks), kThreads, *plan);
}

nbk_status nbk_append_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::append::preload_packets(queue));
  return nbk::preload(queue, nbk::append::append_elements);
}
