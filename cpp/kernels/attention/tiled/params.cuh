// The tiled kernel's arguments and shared memory, and its compiled forms for the host.
#ifndef CPP_KERNELS_ATTENTION_TILED_PARAMS_CUH
#define CPP_KERNELS_ATTENTION_TILED_PARAMS_CUH

#include "cpp/kernels/attention/kv_copy.cuh"
#include "cpp/kernels/attention/scales.cuh"
#include "cpp/kernels/attention/tile_scheduler.cuh"
#include "cpp/kernels/common/device/dispatch.cuh"
#include "cpp/kernels/common/device/pipeline.cuh"

namespace nbk::attention::tiled {

constexpr int kProducerWarps = 4;
constexpr int kWarpRows = 16;
constexpr int kMostStages = 6;

constexpr int kBoxTokens = 16;

// Of the sums of earlier segments.
enum class Home { kRegisters, kShared, kLocal };

// The producers have a loop of their own for the usual caches, whose every branch would be a stall.
enum class Filling {
  kAny,
  kMappedHalves,  // TMA copies them, and that is all.
  kMappedE4m3,    // Likewise, with no scales for tokens, and then they are widened.
};

struct Params : attention::Params {
  nbk_tensor_map maps[2];  // Of K's and V's codes, by line, token, head and page.
  bool has_maps;
  // From the start of shared memory. A stage holds the K or the V of a KV tile.
  int totals_at;  // Or the relay's slots.
  int stages_at;
  int notes_at;
  int notes_bytes;  // They lack the factors unless there are any.
  int control_at;
  int zero;  // Which the compiler does not know.
  int stages;
  int pieces[2];  // That a row of K's and of V's codes is filled to.
  Filling filling;
  bool is_simple;  // No score needs more than its row's factor, and K and V have one format.
};

// What goes with a stage.
template <int kTile>
struct alignas(16) StageNotes {
  uint32_t missing[kProducerWarps];  // A bit for each of a producer warp's tokens.
  int4 tops;
  float factors[kTile];
};

struct Control {
  WorkTile list[kListedTiles];
  float row_factors[kMostRows];
  uint64_t stage_barriers[kMostStages][2];
  uint64_t landed_barriers[kMostStages];  // For TMA, of codes that are still to be widened.
  uint64_t list_barriers[2];
  uint64_t team_barriers[2];
  uint64_t relay_barriers[2][2];
  int listed;
};

__device__ __forceinline__ uint32_t control_at(const Params &params, size_t offset = 0) {
  return shared_memory() + params.control_at + static_cast<uint32_t>(offset);
}

__device__ __forceinline__ Stage list_barriers(const Params &params) {
  return {control_at(params, offsetof(Control, list_barriers))};
}

struct CompiledKernel {
  Kernel<Params> kernel;
  int threads;
  int rows;
  int stage_bytes;
  int notes_bytes;
  bool has_tma;
  int totals_bytes;  // Of all rows, or 0 if they are not in shared memory.
  int query_bytes;
  int relay_bytes;
};

// For the Shape with keys of this size.
using Finder = CompiledKernel (*)(int key_size);

nbk_status run(Finder find, const attention::Params &given, const nbk_launch_context &context);
nbk_status load(Finder find, nbk_queue queue);

template <Finder kFind>
constexpr Variant<attention::Params> variant_of(int architecture = kPortable,
                                                bool (*supports)(const attention::Params &,
                                                                 const nbk_gpu &) = supports_all) {
  return {supports,
          [](const attention::Params &params, const nbk_launch_context &context) {
            return run(kFind, params, context);
          },
          [](nbk_queue queue) { return load(kFind, queue); }, architecture,
          [] { return reinterpret_cast<const void *>(kFind(64).kernel); }};
}

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_PARAMS_CUH
