// Transposing casts. A block reads a tile along the input's contiguous axis into shared memory, and
// writes it along the output's, so that both sides move whole cache lines.
#include "cpp/kernels/convert/cast/variant.cuh"

namespace nbk::cast {
namespace {

constexpr int kThreads = 512;

// "Down" is the output's contiguous axis and "across" the input's.
struct Tiles {
  uint8_t *out;
  const uint8_t *in;
  nbk_axis down;
  nbk_axis across;
  Divisor tiles_down;
  Divisor tiles_across;
  Conversion conversion;
  Walker matrices;
};

// At least 128 bytes of each output row, and 16 KiB of input.
template <class P>
constexpr int kDown = nbk_max(64, 128 * 8 / P::kOutBits);
template <class P>
constexpr int kAcross = 16384 * 8 / P::kInBits / kDown<P>;

// With kAligned, every row on both sides is made of whole, aligned packets.
template <class P, bool kAligned>
__global__ void __launch_bounds__(kThreads) cast_tiles(const __grid_constant__ Tiles params) {
  using In = typename P::In;
  constexpr int kLoad = kAligned ? kWidestAccess / sizeof(In) : 1;
  constexpr int kStore = kAligned ? P::kPacket : 1;
  constexpr int kLoads = kDown<P> * kAcross<P> / kLoad / kThreads;
  constexpr int kStores = kDown<P> * kAcross<P> / kStore / kThreads;
  // One word of padding spreads a column over the banks.
  constexpr int kPadding = nbk_div_ceil(4, static_cast<int>(sizeof(In)));
  __shared__ alignas(8) In tile[kDown<P>][kAcross<P> + kPadding];

  allow_next_kernel();
  uint32_t matrix = blockIdx.x;
  const int64_t top = int64_t{params.tiles_down.split(matrix)} * kDown<P>;
  const int64_t left = int64_t{params.tiles_across.split(matrix)} * kAcross<P>;
  const nbk_place start = params.matrices.at(matrix);
  const int height = static_cast<int>(nbk_min(params.down.extent - top, kDown<P>));
  const int width = static_cast<int>(nbk_min(params.across.extent - left, kAcross<P>));
  wait_for_earlier_kernels();

  {
    constexpr int kPerRow = kAcross<P> / kLoad;
    const int row = static_cast<int>(threadIdx.x / kPerRow);
    const int column = static_cast<int>(threadIdx.x % kPerRow * kLoad);
    const In *in = reinterpret_cast<const In *>(params.in) + start.in +
                   (top + row) * params.down.step.in + left + column;
    Packet<P::kInBits, kLoad> packets[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int below = i * (kThreads / kPerRow);
      if (row + below < height && column < width) packets[i].load(in + below * params.down.step.in);
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      In *to = &tile[row + i * (kThreads / kPerRow)][column];
      if constexpr (kAligned) {
#pragma unroll
        for (int j = 0; j < 4; ++j) reinterpret_cast<uint32_t *>(to)[j] = packets[i].words[j];
      } else {
        *to = static_cast<In>(packets[i].get(0));
      }
    }
  }
  __syncthreads();

  constexpr int kPerColumn = kDown<P> / kStore;
  const int row = static_cast<int>(threadIdx.x % kPerColumn * kStore);
  const int column = static_cast<int>(threadIdx.x / kPerColumn);
  auto *out = reinterpret_cast<typename P::Out *>(params.out) + start.out +
              (left + column) * params.across.step.out + top + row;
  // The run-time codec is too long to repeat.
  constexpr int kUnrolled = P::kIsSpecialised ? kStores : 1;
#pragma unroll kUnrolled
  for (int i = 0; i < kStores; ++i) {
    const int beyond = i * (kThreads / kPerColumn);
    Packet<P::kInBits, kStore> packet;
#pragma unroll
    for (int j = 0; j < kStore; ++j) packet.set(j, tile[row + j][column + beyond]);
    if (row < height && column + beyond < width) {
      P::convert(packet, params.conversion).store(out + beyond * params.across.step.out);
    }
  }
}

struct TileKernels {
  bool (*serves)(const nbk_cast_plan &);
  Kernel<Tiles> aligned;
  Kernel<Tiles> unaligned;
  int down;
  int across;
  int packet;

  template <class P>
  static constexpr TileKernels of() {
    return {P::serves, cast_tiles<P, true>, cast_tiles<P, false>, kDown<P>, kAcross<P>, P::kPacket};
  }
};

// Whether one side's rows, along axis `contiguous`, are whole and aligned packets.
bool has_whole_packets(const nbk_walk &walk, int64_t nbk_place::*side, int contiguous,
                       const void *data, int element_bytes, int packet) {
  const uintptr_t element = reinterpret_cast<uintptr_t>(data) / element_bytes;
  bool whole = (element + static_cast<uintptr_t>(walk.start.*side)) % packet == 0;
  for (int i = 0; i < walk.rank; ++i) {
    whole &= (i == contiguous ? walk.axes[i].extent : walk.axes[i].step.*side) % packet == 0;
  }
  return whole;
}

}  // namespace

nbk_status launch_tiles(const nbk_cast_plan &plan, const nbk_launch_context &context) {
  const TileKernels &kernels = find_variant<TileKernels>(plan);
  const int in_bytes = plan.from.bits / 8;
  const bool aligned = has_whole_packets(plan.walk, &nbk_place::out, 0, plan.out, plan.to.bits / 8,
                                         kernels.packet) &&
                       has_whole_packets(plan.walk, &nbk_place::in, plan.transposed_axis, plan.in,
                                         in_bytes, kWidestAccess / in_bytes);
  nbk_walk matrices = plan.walk;
  const nbk_axis across = nbk_walk_take(&matrices, plan.transposed_axis);
  const nbk_axis down = nbk_walk_take(&matrices, 0);
  const Tiles params = {plan.out,
                        plan.in,
                        down,
                        across,
                        Divisor(nbk_div_ceil(down.extent, kernels.down)),
                        Divisor(nbk_div_ceil(across.extent, kernels.across)),
                        Conversion(plan),
                        Walker(matrices)};
  const int64_t tiles =
      params.tiles_down.value() * params.tiles_across.value() * nbk_walk_count(&matrices);
  return launch(context, aligned ? kernels.aligned : kernels.unaligned, tiles, kThreads, params);
}

nbk_status preload_tiles(nbk_queue queue) {
  for (const TileKernels &kernels : kVariants<TileKernels>) {
    NBK_TRY(preload(queue, kernels.aligned));
    NBK_TRY(preload(queue, kernels.unaligned));
  }
  return NBK_OK;
}

}  // namespace nbk::cast
