// What a kernel is compiled for, and the launchers of the three kernel families.
#ifndef CPP_KERNELS_CONVERT_CAST_VARIANT_CUH
#define CPP_KERNELS_CONVERT_CAST_VARIANT_CUH

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/codec.cuh"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/convert/cast/plan.h"

namespace nbk::cast {

// What happens to each element.
struct Conversion {
  explicit Conversion(const nbk_cast_plan &plan)
      : to(plan.to),
        from(plan.from),
        overflow(plan.overflow),
        rounding(plan.rounding),
        saturates(nbk_saturates(plan.to, plan.overflow)) {}

  nbk_format to;
  nbk_format from;
  nbk_overflow overflow;
  nbk_rounding rounding;
  bool saturates;
};

// Any two formats of these sizes.
template <int kFromBits, int kToBits>
struct SizePair {
  static constexpr bool kIsSpecialised = false;
  static constexpr int kInBits = kFromBits;
  static constexpr int kOutBits = kToBits;
  // The wider side takes one widest access, so a warp's accesses on both sides have no gaps.
  static constexpr int kPacket = kWidestAccess * 8 / nbk_max(kInBits, kOutBits);
  using In = Access<kInBits / 8>;
  using Out = Access<kOutBits / 8>;

  static bool serves(const nbk_cast_plan &plan) {
    return plan.from.bits == kInBits && plan.to.bits == kOutBits;
  }

  template <int kCount>
  __device__ __forceinline__ static Packet<kOutBits, kCount> convert(Packet<kInBits, kCount> in,
                                                                     const Conversion &how) {
    // Constant sizes rule most of the codec's branches out.
    nbk_format to = how.to;
    nbk_format from = how.from;
    to.bits = kOutBits;
    from.bits = kInBits;
    if constexpr (kInBits < 64 && kOutBits < 64) {
      if ((kInBits < 32 || nbk_is_narrow(from)) && (kOutBits < 32 || nbk_is_narrow(to))) {
        float values[kCount] = {};
        decode(from.dtype, in, values);
        return encode<kOutBits>(to.dtype, values, how.overflow, how.rounding);
      }
    }
    Packet<kOutBits, kCount> out;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const uint64_t wide = nbk_decode_wide(from, in.get(i));
      out.set(i, nbk_encode_wide(to, from.kind, wide, how.overflow, how.rounding));
    }
    return out;
  }
};

template <nbk_dtype kFrom, nbk_dtype kTo>
struct FormatPair : SizePair<nbk_dtype_bits(kFrom), nbk_dtype_bits(kTo)> {
  static constexpr bool kIsSpecialised = true;

  static bool serves(const nbk_cast_plan &plan) {
    return plan.from.dtype == kFrom && plan.to.dtype == kTo;
  }

  template <int kCount>
  __device__ __forceinline__ static Packet<nbk_dtype_bits(kTo), kCount> convert(
      Packet<nbk_dtype_bits(kFrom), kCount> in, const Conversion &how) {
    if constexpr (kFrom == kTo) {
      return in;
    } else {
      Packet<nbk_dtype_bits(kTo), kCount> out;
      float values[kCount];
      nbk_unpack(kFrom, values, in.words, kCount);
      if (how.saturates) {
        nbk_pack(kTo, out.words, values, kCount, NBK_OVERFLOW_SATURATE);
      } else {
        nbk_pack(kTo, out.words, values, kCount, NBK_OVERFLOW_NONFINITE);
      }
      return out;
    }
  }
};

// A table with Entry::of<Pair>() for every pair, the specialised ones first.
#define NBK_FORMAT_PAIR(from, to) Entry::template of<FormatPair<NBK_##from, NBK_##to>>(),
// NOLINTNEXTLINE(bugprone-macro-parentheses): these are template arguments.
#define NBK_SIZE_PAIR(from, to) Entry::template of<SizePair<from, to>>(),
template <class Entry>
constexpr Entry kVariants[] = {NBK_CAST_VARIANTS(NBK_FORMAT_PAIR)
                                   NBK_CAST_SIZE_VARIANTS(NBK_SIZE_PAIR)};
#undef NBK_FORMAT_PAIR
#undef NBK_SIZE_PAIR

// Some entry serves every plan whose elements are whole bytes.
template <class Entry>
const Entry &find_variant(const nbk_cast_plan &plan) {
  const Entry *entry = kVariants<Entry>;
  while (!entry->serves(plan)) ++entry;
  return *entry;
}

// The first two need whole bytes at their natural alignment, and an output contiguous along axis 0.
nbk_status launch_rows(const nbk_cast_plan &plan, const nbk_launch_context &context);
nbk_status launch_tiles(const nbk_cast_plan &plan, const nbk_launch_context &context);
nbk_status launch_general(const nbk_cast_plan &plan, const nbk_launch_context &context);

nbk_status preload_rows(nbk_queue queue);
nbk_status preload_tiles(nbk_queue queue);
nbk_status preload_general(nbk_queue queue);

}  // namespace nbk::cast

#endif  // CPP_KERNELS_CONVERT_CAST_VARIANT_CUH
