// What the delta rule's kernels are given, how they cut the work, and their shared memory.
#ifndef CPP_KERNELS_RECURRENT_DELTA_PARAMS_CUH
#define CPP_KERNELS_RECURRENT_DELTA_PARAMS_CUH

#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/recurrent/delta/plan.h"

namespace nbk::delta {

constexpr int kWarps = 4;     // That hold the state. As many have the producers' roles.
constexpr int kRowLanes = 8;  // That share two rows.
constexpr int kWarpRows = 2 * kWarp / kRowLanes;
constexpr int kBandRows = kWarps * kWarpRows;

struct Params {
  nbk_delta_plan plan;
  Divisor bands;  // Of a V head.
  Divisor v_heads;
  Divisor gva_ratio;
  int32_t first_request;
  int32_t conv_pieces;     // Of a K head with its V heads. See tail.cuh.
  int32_t cluster_blocks;  // If the clusters run the tail themselves, or else 0.
};

// A block's work: some rows of one V head's state, through all tokens of a request.
struct Band {
  int request;
  int head;
  int k_head;
  int first_row;

  __device__ __forceinline__ explicit Band(const Params &params) {
    uint32_t index = blockIdx.x;
    first_row = static_cast<int>(params.bands.split(index)) * kBandRows;
    uint32_t group = params.v_heads.split(index);
    head = static_cast<int>(group);
    params.gva_ratio.split(group);
    k_head = static_cast<int>(group);
    request = params.first_request + static_cast<int>(index);
  }
};

// K is padded to kColumns. With kIsPipelined, the producers are warps of their own, and prepare the
// next chunk of tokens meanwhile.
template <int kPaddedSize, bool kPipelined>
struct Config {
  static constexpr int kColumns = kPaddedSize;
  static constexpr bool kIsPipelined = kPipelined;
  static constexpr int kThreads = (kIsPipelined ? 2 : 1) * kWarps * kWarp;
  static constexpr int kBlocks = kIsPipelined ? (kColumns > 128 ? 1 : 2) : (kColumns > 128 ? 2 : 4);
  static constexpr int kChunk = kIsPipelined ? 2048 / kColumns : 4;
  static constexpr int kStages = kIsPipelined ? 2 : 1;
  static constexpr int kPacket = kColumns / kWarp;  // A producer lane's channels.

  struct alignas(16) Stage {
    float q[kChunk][kColumns];
    float k[kChunk][kColumns];
    float v[kChunk][kBandRows];
    float2 gates[kChunk];  // exp(g) of the head, and beta.
    int64_t kept_slots[kChunk];
    uint32_t keepers;  // A bit for each token with a kept slot.
  };

  // Each half warp's terms of o for its four rows. The padding spreads their readers over the
  // banks.
  struct alignas(16) Terms {
    float2 of[kWarp / 2];
    float padding[4];
  };

  struct SharedStorage {
    Stage stages[kStages];
    Terms terms[kWarps][kChunk][2];
    float decays[kStages][kChunk][kColumns];  // Only with a gate for each channel.
  };

  static int shared_bytes(const nbk_delta_plan &plan) {
    return plan.has_channel_gates ? sizeof(SharedStorage) : offsetof(SharedStorage, decays);
  }

  __device__ __forceinline__ static SharedStorage &storage() {
    return shared<SharedStorage>(shared_memory());
  }
};

}  // namespace nbk::delta

#endif  // CPP_KERNELS_RECURRENT_DELTA_PARAMS_CUH
