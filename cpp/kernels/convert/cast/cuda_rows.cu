// Casts whose output is made of contiguous rows: flat, sliced, permuted or misaligned.
//
// Each row is cut where the output is aligned, so all stores but a row's first and last are whole
// packets. Input that is misaligned or strided against them is read element by element, which L1
// absorbs. On an H100 little work for each thread is fastest: four packets take 1% longer.
#include "cpp/kernels/convert/cast/variant.cuh"

namespace nbk::cast {
namespace {

constexpr int kThreads = 256;
constexpr int kPacketsPerThread = 2;

struct Rows {
  uint8_t *out;
  const uint8_t *in;
  int64_t length;
  int64_t in_step;
  int64_t packets;
  Divisor packets_per_row;
  Conversion conversion;
  Walker rows;
};

// One packet of one row. Only its lanes from `begin` to `end` - 1 lie inside the row.
template <class P>
struct Slot {
  using InPacket = Packet<P::kInBits, P::kPacket>;

  typename P::Out *out;
  const typename P::In *in;
  int begin;
  int end;

  __device__ bool is_whole() const { return end - begin == P::kPacket; }

  __device__ __forceinline__ InPacket load(int64_t step) const {
    InPacket packet;
    if (is_whole() && step == 1 && InPacket::is_aligned(in)) {
      packet.load(in);
    } else {
#pragma unroll
      for (int i = 0; i < P::kPacket; ++i) {
        if (i >= begin && i < end) packet.set(i, in[i * step]);
      }
    }
    return packet;
  }

  __device__ __forceinline__ void store(Packet<P::kOutBits, P::kPacket> packet) const {
    if (is_whole()) {
      packet.store(out);
    } else {
#pragma unroll
      for (int i = 0; i < P::kPacket; ++i) {
        if (i >= begin && i < end) out[i] = static_cast<typename P::Out>(packet.get(i));
      }
    }
  }
};

// Finding a row takes divisions, which only 32 bits make cheap enough.
template <bool kOneRow>
using PacketIndex = std::conditional_t<kOneRow, int64_t, uint32_t>;

template <class P, bool kOneRow>
__device__ __forceinline__ Slot<P> find_slot(const Rows &params, PacketIndex<kOneRow> packet) {
  auto row = packet;
  const auto along = kOneRow ? packet : params.packets_per_row.split(row);
  const nbk_place start = kOneRow ? params.rows.start() : params.rows.at(row);
  auto *out = reinterpret_cast<typename P::Out *>(params.out) + start.out;
  const auto *in = reinterpret_cast<const typename P::In *>(params.in) + start.in;
  const int lead = static_cast<int>(reinterpret_cast<uintptr_t>(out) / sizeof *out % P::kPacket);
  const int64_t first = int64_t{along} * P::kPacket - lead;
  const int end = static_cast<int>(nbk_min(params.length - first, P::kPacket));
  const bool exists = packet < static_cast<PacketIndex<kOneRow>>(params.packets);
  return {out + first, in + first * params.in_step, along == 0 ? lead : 0, exists ? end : 0};
}

template <class P, bool kOneRow>
__global__ void __launch_bounds__(kThreads) cast_rows(const __grid_constant__ Rows params) {
  allow_next_kernel();
  const auto first = PacketIndex<kOneRow>{blockIdx.x} * kThreads * kPacketsPerThread + threadIdx.x;
  Slot<P> slots[kPacketsPerThread];
#pragma unroll
  for (int i = 0; i < kPacketsPerThread; ++i) {
    slots[i] = find_slot<P, kOneRow>(params, first + i * kThreads);
    if (slots[i].is_whole()) prefetch(slots[i].in);
  }
  wait_for_earlier_kernels();
  typename Slot<P>::InPacket packets[kPacketsPerThread];
#pragma unroll
  for (int i = 0; i < kPacketsPerThread; ++i) packets[i] = slots[i].load(params.in_step);
#pragma unroll
  for (int i = 0; i < kPacketsPerThread; ++i)
    slots[i].store(P::convert(packets[i], params.conversion));
}

struct RowKernels {
  bool (*serves)(const nbk_cast_plan &);
  Kernel<Rows> one_row;
  Kernel<Rows> many_rows;
  int packet;

  template <class P>
  static constexpr RowKernels of() {
    // The run-time codec is most of its kernel, so a second copy of it would buy little.
    return {P::serves, cast_rows<P, P::kIsSpecialised>, cast_rows<P, false>, P::kPacket};
  }
};

// The most elements that lie between an aligned address and the start of a row.
int64_t longest_lead(const nbk_cast_plan &plan, const nbk_walk &rows, int packet) {
  for (int i = 0; i < rows.rank; ++i) {
    if (rows.axes[i].step.out % packet != 0) return packet - 1;
  }
  const uintptr_t element = reinterpret_cast<uintptr_t>(plan.out) / (plan.to.bits / 8);
  return static_cast<int64_t>((element + static_cast<uintptr_t>(rows.start.out)) % packet);
}

}  // namespace

nbk_status launch_rows(const nbk_cast_plan &plan, const nbk_launch_context &context) {
  const RowKernels &kernels = find_variant<RowKernels>(plan);
  nbk_walk rows = plan.walk;
  const nbk_axis row = nbk_walk_take(&rows, 0);
  const int64_t per_row =
      nbk_div_ceil(row.extent + longest_lead(plan, rows, kernels.packet), kernels.packet);
  const Rows params = {
      plan.out,         plan.in,          row.extent,  row.step.in, per_row * nbk_walk_count(&rows),
      Divisor(per_row), Conversion(plan), Walker(rows)};
  const Kernel<Rows> kernel = rows.rank == 0 ? kernels.one_row : kernels.many_rows;
  if (kernel == kernels.many_rows && params.packets > INT32_MAX)
    return launch_general(plan, context);
  return launch(context, kernel, nbk_div_ceil(params.packets, kThreads * kPacketsPerThread),
                kThreads, params);
}

nbk_status preload_rows(nbk_queue queue) {
  for (const RowKernels &kernels : kVariants<RowKernels>) {
    NBK_TRY(preload(queue, kernels.one_row));
    NBK_TRY(preload(queue, kernels.many_rows));
  }
  return NBK_OK;
}

}  // namespace nbk::cast
