// The tiled kernel: persistent, warp-specialised blocks.
#ifndef CPP_KERNELS_ATTENTION_TILED_KERNEL_CUH
#define CPP_KERNELS_ATTENTION_TILED_KERNEL_CUH

#include "cpp/kernels/attention/tiled/consumer.cuh"
#include "cpp/kernels/attention/tiled/producer.cuh"
#include "cpp/kernels/attention/tiled/scorer.cuh"

namespace nbk::attention::tiled {

// The warps that read the stages.
template <class Tile>
constexpr int kReaders = Tile::kWarps + (Tile::kHasScorers ? kRelayWarps : 0);

template <class Tile>
__global__ void __launch_bounds__((kProducerWarps + kReaders<Tile>)*kWarp, 1)
    attend_tiles(const __grid_constant__ Params params) {
  if (threadIdx.x <= params.stages) {
    const Stage first = {control_at(params, offsetof(Control, stage_barriers))};
    const Stage stage = threadIdx.x < params.stages ? first.after(static_cast<int>(threadIdx.x))
                                                    : list_barriers(params);
    stage.full().init(kProducerWarps);
    stage.empty().init(kReaders<Tile>);
    if (threadIdx.x < params.stages)
      Mbarrier{control_at(params, offsetof(Control, landed_barriers)) + threadIdx.x * 8}.init(
          kProducerWarps);
    if (threadIdx.x < 2) {
      Consumer<Tile>::team_barrier(params, threadIdx.x).init(Consumer<Tile>::kTeamWarps);
      const Stage relay = Stage{control_at(params, offsetof(Control, relay_barriers))}.after(
          static_cast<int>(threadIdx.x));
      relay.full().init(kRelayWarps);
      relay.empty().init(kRelayWarps);
    }
  }
  __syncthreads();
  if (warp_index() < kProducerWarps) {
    Tile::become_producer();
    if (!params.plan.is_table_constant) wait_for_earlier_kernels();
    Producer<Tile>::run(params);
    // A block without work makes room at once. One must wait, for the sake of the next kernel.
    if (blockIdx.x == 0) wait_for_earlier_kernels();
  } else {
    Tile::become_consumer();
    if constexpr (Tile::kHasScorers) {
      if (warp_index() >= kProducerWarps + Tile::kWarps) return Scorer<Tile>::run(params);
    }
    Consumer<Tile>::run(params);
  }
}

template <class Tile>
CompiledKernel compile() {
  using Shape = typename Tile::Shape;
  static_assert(sizeof(SchedulerStorage<kProducerWarps>) <= Ring<Shape>::kStageBytes);
  constexpr int kRows = Tile::kWarps / Tile::kParts * kWarpRows;
  return {attend_tiles<Tile>,
          (kProducerWarps + kReaders<Tile>)*kWarp,
          kRows,
          Ring<Shape>::kStageBytes,
          sizeof(StageNotes<Shape::kTile>),
          Tile::kHasTma,
          Tile::kTotals == Home::kShared ? kRows * Shape::kValue * 4 : 0,
          Tile::kHasScorers ? 0 : kRows * Shape::kKey * 2,
          Tile::kHasScorers ? 2 * sizeof(RelayedWeights) : 0};
}

template <template <class> class Tile>
CompiledKernel find(int key_size) {
#define NBK_FIND_SHAPE(key, value) \
  if (key_size == (key)) return compile<Tile<Shape<(key), (value)>>>();
  NBK_ATTENTION_SHAPES(NBK_FIND_SHAPE)
#undef NBK_FIND_SHAPE
  return {};
}

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_KERNEL_CUH
