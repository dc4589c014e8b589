// The decode kernel's compiled configurations, and its shared memory.
#ifndef CPP_KERNELS_ATTENTION_DECODE_PARAMS_CUH
#define CPP_KERNELS_ATTENTION_DECODE_PARAMS_CUH

#include "cpp/kernels/attention/kv_copy.cuh"
#include "cpp/kernels/attention/tile_scheduler.cuh"

namespace nbk::attention::decode {

constexpr int kRows = 16;
constexpr int kMostGroups = 4;  // In a head,
constexpr int kGroupUnit = 32;  // each a multiple of this: a piece of nibbles.

enum class Form {
  kAny,
  kGrouped,  // Also with groups in a head of nibbles.
  // The usual decode step alone. Each jump over code that a call does not need is a miss in the
  // i-cache, and a short call spends a third of its time on those.
  kUsual,
};

// Whether a call suits Form::kUsual, with this codec in K and V.
template <Codec kCodec>
bool is_usual(const Params &params) {
  constexpr Scaling kOfCodes = is_integer(kCodec) ? Scaling::kToken : Scaling::kHead;
  constexpr Scaling kScaling = bits_of(kCodec) == 16 ? Scaling::kNone : kOfCodes;
  const nbk_attention_plan &plan = params.plan;
  return plan.tokens_each == 1 && plan.gqa_ratio <= kRows / 2 && !plan.mask_words &&
         plan.q.part.format.dtype == NBK_BF16 && params.has_aligned_q && params.has_plain_table &&
         !params.adjusts_scores && params.kv[0].scaling == kScaling &&
         params.kv[1].scaling == kScaling && params.code_steps.exist &&
         (is_integer(kCodec) ? params.has_half_groups && params.scale_steps.exist
                             : !plan.k.hadamard);
}

// One compiled kernel.
template <int kHeadSize, Codec kKeyCodec, Codec kValueCodec, Form kForm>
struct KernelConfig {
  // With the largest heads, V is the start of K.
  static constexpr bool kSharesStage = kHeadSize == NBK_LARGEST_KEY;
  static constexpr int kHead = kHeadSize;
  static constexpr int kValueHead = kSharesStage ? NBK_LARGEST_VALUE : kHead;
  static constexpr int kTile = Shape<kHead, kValueHead>::kTile;
  // More warps end a short call sooner. Fewer spend less on a tile, which codes need.
  static constexpr int kWarps = kTile == 128 && bits_of(kKeyCodec) == 16 ? 8 : 4;
  static constexpr int kWarpTokens = kTile / kWarps;
  static constexpr int kWarpSteps = kWarpTokens / 16;
  static constexpr int kSteps = kTile / 16;
  static constexpr Codec kKeys = kKeyCodec;
  static constexpr Codec kValues = kValueCodec;
  static constexpr bool kIsGrouped = kForm == Form::kGrouped;
  static constexpr bool kIsUsual = kForm == Form::kUsual;
  static constexpr bool kIsScaled = bits_of(kKeys) < 16;
  static constexpr int kGroups = kIsGrouped ? kMostGroups : 1;
  using Queries = Swizzled<kRows, 2 * kHead>;
  using Keys = Swizzled<kTile, kHead * bits_of(kKeys) / 8>;
  using Values = Swizzled<kTile, kHead * bits_of(kValues) / 8>;

  // Small tiles need two in flight to keep the memory busy, and have the room.
  static constexpr bool kCopiesEarly = kSharesStage || Keys::kBytes <= 16 << 10;
  static constexpr int kKeyStages = 1 + kCopiesEarly;
  static constexpr int kValueStages = kSharesStage ? 1 : kKeyStages + 1;
  // Four leave a thread 128 registers, and a spill of loaded scales would wait for their loads.
  static constexpr bool kIsSmall = Keys::kBytes <= 8 << 10 && kHead <= 128 && !kIsGrouped;
  static constexpr int kBlocksPerSm = kSharesStage ? 1 : (kIsSmall ? 4 : 2);

  struct alignas(kLine) SharedStorage {
    WorkTile list[kListedTiles];
    uint4 weights[kSteps][kWarp];  // Of each 16 tokens, as a fragment.
    // From each warp, four warps together: each lane's sum of probabilities, each row's largest
    // score, and the largest exponent of V's factors.
    float4 totals[2][kWarps / 4][kWarp];
    float4 maxes[kWarps / 4][kRows];
    int4 tops[kWarps / 4][kRows];
    float row_factors[kRows];
    float factors[2][kTile];
    uint32_t key_params[kGroups][is_integer(kKeys) ? kTile : 4];
    // The zeros and relative scales of V's tokens, as pairs in the order of the weights.
    uint16_t value_params[kValueStages][1 + kIsGrouped][kGroups][is_integer(kValues) ? kTile : 8];
    union {
      struct alignas(kLine) {
        uint8_t queries[Queries::kBytes];
        uint8_t keys[kKeyStages][Keys::kBytes];
        uint8_t values[kValueStages][kSharesStage ? kLine : Values::kBytes];
      } stages;
      SchedulerStorage<kWarps> scheduler;
    };
  };

  // A card with 99 KB a block lacks the room for large tiles, and does without the last of V's.
  static constexpr bool kMayBeCramped = !kCopiesEarly && !kIsUsual;
  static constexpr int kLeastBytes = sizeof(SharedStorage) - (kMayBeCramped ? Values::kBytes : 0);

  __device__ __forceinline__ static bool has_factors(const Params &params, int operand) {
    return kIsUsual ? is_integer(kKeys)
                    : kIsScaled && params.kv[operand].scaling == Scaling::kToken;
  }

  __device__ __forceinline__ static SharedStorage &storage() {
    return shared<SharedStorage>(shared_memory());
  }

  template <class T>
  __device__ __forceinline__ static uint32_t address_of(const T &member) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(&member));
  }
};

__device__ __forceinline__ int warp() { return static_cast<int>(threadIdx.x / kWarp); }

// A compiled kernel, for the host.
struct CompiledKernel {
  Kernel<Params> kernel;
  Codec keys;
  Codec values;
  bool is_grouped;
  bool (*suits)(const Params &params);
  int blocks_per_sm;
  int threads;
  int shared_bytes;
  int least_bytes;
};

struct KernelList {
  const CompiledKernel *begin;
  const CompiledKernel *end;
};

// For heads of up to that size. The first that can run a call is used.
template <int kHead>
KernelList compiled_kernels();

template <>
KernelList compiled_kernels<NBK_LARGEST_KEY>();

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_PARAMS_CUH
