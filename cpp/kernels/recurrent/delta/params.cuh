// What the delta rule's kernels are given, how they cut the work, and their shared memory.
#ifndef CPP_KERNELS_RECURRENT_DELTA_PARAMS_CUH
#define CPP_KERNELS_RECURRENT_DELTA_PARAMS_CUH

#include "cpp/kernels/common/device/dispatch.cuh"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/recurrent/delta/plan.h"

namespace nbk::delta {

constexpr int kRowLanes = 8;  // That share a row.
constexpr int kBandRows = 32;

enum Role { kQueries, kKeys, kValues, kGates, kRoles };

struct Params {
  nbk_delta_plan plan;
  Divisor bands;  // Of a V head.
  Divisor v_heads;
  Divisor gva_ratio;
  int32_t first_request;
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

// A chunk of tokens as the producers leave it, with K padded to kColumns.
template <int kChunk, int kColumns, int kRows>
struct alignas(16) Stage {
  float q[1 + kChunk][kColumns];  // From row 1, as are the terms of o.
  float k[kChunk][kColumns];
  float v[kChunk][kRows];
  float2 gates[kChunk];  // exp(g) of the head, and beta.
  int64_t kept_slots[kChunk];
  uint32_t keepers;  // A bit for each token with a kept slot.
};

// The lanes' terms of o for four rows, in pairs of rows. The padding spreads their readers over the
// banks.
struct alignas(16) Terms {
  float2 of[2][kRowLanes];
  float padding[4];
};

// With kIsPipelined, the producers are warps of their own, and prepare the next chunk meanwhile.
template <int kPaddedSize, bool kPipelined>
struct Config {
  static constexpr int kColumns = kPaddedSize;
  static constexpr bool kIsPipelined = kPipelined;
  // A prompt has one block on a multiprocessor, and two warps for a scheduler hide each other's
  // waits. Larger heads need the registers.
  static constexpr int kLaneRows = kIsPipelined && kColumns == 128 ? 1 : 2;
  static constexpr int kConsumers = kBandRows * kRowLanes / kLaneRows / kWarp;
  static constexpr int kProducers =
      kIsPipelined ? kRoles + 2 : kRoles;  // Two for q, and two for k.
  static constexpr int kWarps = kIsPipelined ? kConsumers + kProducers : kConsumers;
  static constexpr int kBlocks = kIsPipelined ? 1 : kColumns > 128 ? 2 : 4;
  static constexpr int kChunk = kIsPipelined ? 2048 / kColumns : 4;
  static constexpr int kStages = kIsPipelined ? 2 : 1;
  static constexpr int kPacket = kColumns / kWarp;  // A producer lane's channels.
  using Stage = delta::Stage<kChunk, kColumns, kBandRows>;

  struct SharedStorage {
    Stage stages[kStages];
    Terms terms[kBandRows / 4][1 + kChunk];
    float decays[kStages][kChunk][kColumns];  // Only with a gate for each channel.
  };

  static int shared_bytes(const nbk_delta_plan &plan) {
    return plan.has_channel_gates ? sizeof(SharedStorage) : offsetof(SharedStorage, decays);
  }

  __device__ __forceinline__ static SharedStorage &storage() {
    return shared<SharedStorage>(shared_memory());
  }
};

extern const Variant<nbk_delta_plan> kBands;
extern const Variant<nbk_delta_plan> kOneToken;

}  // namespace nbk::delta

#endif  // CPP_KERNELS_RECURRENT_DELTA_PARAMS_CUH
