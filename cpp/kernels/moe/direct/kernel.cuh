// The direct kernel, which runs as up and then as down. With a few tokens the time is that of the
// launches, so its blocks find the routing themselves, and down adds a token's terms too.
#ifndef CPP_KERNELS_MOE_DIRECT_KERNEL_CUH
#define CPP_KERNELS_MOE_DIRECT_KERNEL_CUH

#include "cpp/kernels/matmul/decode/multiply.cuh"
#include "cpp/kernels/matmul/tiled/mainloop.cuh"
#include "cpp/kernels/moe/codecs.cuh"
#include "cpp/kernels/moe/direct/loads.cuh"
#include "cpp/kernels/moe/epilogue.cuh"

namespace nbk::moe::direct {

using Sums = matmul::decode::Accumulators<1, 1>;

// A warp has few others to fill its waits, so it takes two K tiles at once where registers allow.
// All eight of the tensor cores' tokens are the same one.
template <class Codes, class Reader>
__device__ __forceinline__ void mainloop(const Params &params, int warp, uint32_t x, Sums &sums) {
  constexpr int kXBytes = Codes::kChunks * NBK_TILE * 2;
  constexpr int kTogether = Reader::kIsFine ? 1 : 2;
  const Codes codec(params.layout);
  const Reader reader(params.layout);
  const uint32_t first = stage_address(params, 0) + warp * params.layout.packed_tile_bytes;
  matmul::tiled::RingConsumer<false> pipeline;
#pragma unroll 1
  for (int left = params.layout.k_tiles; left > 0; left -= kTogether, x += kTogether * kXBytes) {
    // A second that does not exist repeats the first, and is dropped.
    int stages[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      stages[i] = i < left ? pipeline.stage() : stages[0];
      if (i >= left) continue;
      pipeline.wait();
      pipeline.advance(params);
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const uint32_t codes = first + stages[i] * params.config.stage.bytes;
      Sums next = sums;
      matmul::decode::multiply(
          params.layout, codec, reader,
          matmul::decode::Operands<1, 1>{{codes}, {codes}, {i < left ? x + i * kXBytes : x}}, next);
      for (int j = 0; j < 4; ++j) sums.of[0][0][j] = i < left ? next.of[0][0][j] : sums.of[0][0][j];
    }
    if (left <= params.config.stages) continue;  // Nothing is copied over these.
    fence_async_proxy();
#pragma unroll
    for (const int stage : stages) SharedStorage::stage(stage).empty().arrive();
    __syncwarp();
  }
}

// `index` is the lane's row in a half.
template <nbk_dtype kX>
__device__ __forceinline__ void store_h(const Params &params, const Block &block, int index,
                                        const float (&sums)[4], bool is_live) {
  const bool is_gated = params.stack.is_gated;
  const int half = lane_index() % 4;
  const float gate = half ? sums[2] : sums[0];
  const float up = is_gated ? sums[2] : 1;
  const matmul::Quad values =
      matmul::activate(params.activation, params.limit, {gate, gate, gate, gate}, {up, up, up, up});
  uint32_t word;
  nbk_pack(kX, &word, values.of, 2, NBK_OVERFLOW_NONFINITE);
  const int column = row_of(params.stack, index, half);
  if (is_live && half < (is_gated ? 1 : 2) && column < params.stack.rows) {
    *reinterpret_cast<uint16_t *>(nbk_address_in(&params.h_rows, block.first_pair(params),
                                                 column)) = static_cast<uint16_t>(word);
  }
}

// A thread for each of the block's outputs. It adds as combine.cu does.
class Output {
 public:
  __device__ __forceinline__ Output(const Params &params, const Block &block)
      : column_(block.first_tile * NBK_TILE + static_cast<int>(threadIdx.x)),
        exists_(!params.is_up &&
                column_ < nbk_min((block.first_tile + block.tiles) * NBK_TILE, params.stack.rows)) {
    const nbk_rows &residual = params.plan.residual;
    if (exists_ && residual.data)
      residual_ = read_float(nbk_address_in(&residual, block.token, column_), residual.dtype);
  }

  __device__ __forceinline__ void write(const Params &params, const Block &block,
                                        bool is_live) const {
    if (!exists_) return;
    const Exchange &terms = exchange();
    // A dry run must not wait for the weights, and so reads something else.
    if (is_live) weights_barrier().wait(0);
    const float *weights = is_live ? terms.weights : terms.y[0];
    float sum = 0;
#pragma unroll 4
    for (int choice = 0; choice < block.choices; ++choice)
      sum =
          fmaf(weights[choice],
               terms.y[choice * block.tiles + threadIdx.x / NBK_TILE][threadIdx.x % NBK_TILE], sum);
    sum = __fadd_rn(sum, residual_);
    const nbk_rows &out = params.plan.out;
    if (is_live)
      write_floats<1>(out, nbk_address_in(&out, block.token, column_), 1, {sum},
                      NBK_OVERFLOW_NONFINITE);
  }

 private:
  int column_;
  bool exists_;
  float residual_ = 0;
};

// What a consumer warp has of its block's work.
struct Share {
  bool has_rows;
  int choice;  // From the block's first.
  int tile;
  int index;  // The lane's row in a half.

  __device__ __forceinline__ Share(const Block &block, int warp)
      : has_rows(warp < block.warps()),
        choice(has_rows ? warp / block.tiles : 0),
        tile(has_rows ? warp - choice * block.tiles : 0),
        index((block.first_tile + tile) * NBK_HALF_TILE + lane_index() / 4) {}
};

// L1 is not coherent, so this is only for what earlier kernels have finished writing.
__device__ __forceinline__ void prefetch_to_l1(const void *address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// For down, which starts once up has waited. All but h is then there to read, and the fence drops
// any older copy that L1 holds.
__device__ __forceinline__ void open_inputs(const Params &params, const Block &block) {
  __threadfence();
  const nbk_moe_plan &plan = params.plan;
  const auto thread = static_cast<int>(threadIdx.x);
  if (thread < plan.choices && params.route.choices == 0) {
    prefetch_to_l1(nbk_address_in(&plan.ids, block.token, thread));
    prefetch_to_l1(nbk_address_in(&plan.weights, block.token, thread));
  }
  const int column = block.first_tile * NBK_TILE + thread;
  if (plan.residual.data && thread < block.tiles * NBK_TILE && column < params.stack.rows)
    prefetch_to_l1(nbk_address_in(&plan.residual, block.token, column));
}

// The warp's place in the stacks, or a negative number. It prefetches what Affine will read.
__device__ __forceinline__ int await_expert(const Params &params, const Share &share) {
  experts_barrier().wait(0);
  const int expert = uniform(exchange().experts[share.choice]);
  if (expert < 0) return expert;
  const nbk_gpu_stack &stack = params.stack;
  const int half = lane_index() % 2;
  if (params.bias[half].data && row_of(stack, share.index, half) < stack.rows)
    prefetch_to_l1(nbk_address_in(&params.bias[half], expert, share.index));
  if (stack.has_tensor_scale)
    prefetch_to_l1(nbk_expert_header(&stack, expert, half) + stack.header.tensor_scale);
  return expert;
}

template <nbk_dtype kX, bool kIsNarrow>
__device__ __forceinline__ void consume(const Params &params, const Block &block, int warp) {
  const nbk_direct_config &config = params.own;
  const Share share(block, warp);
  const uint32_t x = shared_memory() + config.x_at + share.choice * config.x_pitch;
  if (nbk_uses_table(params.layout.codec)) matmul::build_table<kX>(params, config.warps);
  const Output output(params, block);
  int expert = params.is_up ? NBK_SKIPPED : await_expert(params, share);

  Sums sums;
  Affine affine;
  const auto multiply = [&]() NBK_INLINE_LAMBDA {
    wait_for_earlier_kernels();
    if (params.is_up) {
      start_x(params, block);
    } else if (share.has_rows && expert >= 0) {
      start_row(x, nbk_address_in(&params.h_rows, block.first_pair(params) + share.choice, 0),
                params.stack.columns * 2, config.x_pitch, share.tile * kWarp + lane_index(),
                block.tiles * kWarp);
    }
    cp_async_wait_all();
    if (params.input.norm.data) normalise_x<kX>(params, warp);
    sync_first_warps(config.warps);
    if (!share.has_rows) return;
    if (params.is_up) expert = await_expert(params, share);
    // A skipped choice multiplies whatever its stages hold, which keeps the ring moving.
    sums = {};
    with_codec<kX, kIsNarrow>(params, [&](auto codec, auto reader) NBK_INLINE_LAMBDA {
      mainloop<typename decltype(codec)::type, typename decltype(reader)::type>(
          params, warp, x + lane_index() % 4 * 8, sums);
    });
    if (expert >= 0) affine = Affine(params, expert, share.index);
  };
  warm_icache_and_run<kCanOverlap>(multiply, [&](bool is_live) NBK_INLINE_LAMBDA {
    const bool counts = is_live && share.has_rows && expert >= 0;
    float (&own)[4] = sums.of[0][0];
    affine.apply<kX>(params, own);
    if (params.is_up) return store_h<kX>(params, block, share.index, own, counts);
    if (share.has_rows && lane_index() % 4 == 0) {
      *reinterpret_cast<float2 *>(&exchange().y[warp][lane_index() / 2]) =
          counts ? float2{own[0], own[2]} : float2{};
    }
    sync_first_warps(config.warps);
    output.write(params, block, is_live);
  });
}

// The producer is the last warp.
template <nbk_dtype kX, bool kIsNarrow>
__global__ void __launch_bounds__((NBK_DIRECT_WARPS + 1) * kWarp, 2)
    multiply_directly(const __grid_constant__ Params params) {
  const Block block(params);
  if (!params.is_up) open_inputs(params, block);
  if (threadIdx.x < params.config.stages) {
    const Stage stage = SharedStorage::stage(static_cast<int>(threadIdx.x));
    stage.full().init(1);
    stage.empty().init(block.warps());
  }
  if (threadIdx.x == kWarp) {
    spare_stage().full().init(1);
    spare_stage().empty().init(1);
    experts_barrier().init(1);
    weights_barrier().init(1);
  }
  __syncthreads();
  const int warp = warp_index();
  if (warp == params.own.warps) return copy_weights(params, block);
  consume<kX, kIsNarrow>(params, block, warp);
}

}  // namespace nbk::moe::direct

#endif  // CPP_KERNELS_MOE_DIRECT_KERNEL_CUH
