// A lane's share of cached heads: loaded straight into registers, and widened there to pairs of f16
// or bf16. The tensor cores do not mind the order of a head's elements, so each lane takes
// contiguous pieces and nothing goes through shared memory.
#ifndef CPP_KERNELS_ATTENTION_HEADS_CUH
#define CPP_KERNELS_ATTENTION_HEADS_CUH

#include <type_traits>

#include "cpp/kernels/attention/job.cuh"
#include "cpp/kernels/common/packet.cuh"
#include "cpp/kernels/common/pairs.cuh"
#ifndef LOAD_HINT
#define LOAD_HINT ".L2::256B"
#endif

namespace nbk::attention {

constexpr int kKeyLanes = 4;  // That share a head.
constexpr int kValueLanes = 8;

// What one access of a lane takes.
__host__ __device__ constexpr int piece_octets(int head_size, int bits, int lanes) {
  const int own = head_size / kOctet / lanes;
  return own < 16 / bits ? own : 16 / bits;
}

// Which of a head's octets is number `index` of a lane.
__device__ __forceinline__ int octet_of(int head_size, int bits, int lanes, int lane, int index) {
  const int within = index & (piece_octets(head_size, bits, lanes) - 1);
  return (index - within) * lanes + lane * piece_octets(head_size, bits, lanes) + within;
}

// The format that a codec is multiplied in, and what a code of 1 becomes there.
__host__ __device__ constexpr nbk_dtype half_of(Codec codec) {
  return codec == Codec::kBf16 ? NBK_BF16 : NBK_F16;
}

__host__ __device__ constexpr float unit_of(Codec codec) {
  return is_integer(codec) ? SmallIntegers<NBK_F16>::kUnit : 1.0F;
}

template <Codec kCodec>
__device__ __forceinline__ Codec codec_of(const Side &side) {
  return kCodec == Codec::kAny ? side.codec : kCodec;
}

// Calls `use` with the side's codec as a constant.
template <Codec kCodec, class Use>
__device__ __forceinline__ void with_codec(const Side &side, Use use) {
  if constexpr (kCodec != Codec::kAny) {
    use(std::integral_constant<Codec, kCodec>());
  } else {
    switch (side.codec) {
      case Codec::kBf16: with_codec<Codec::kBf16>(side, use); break;
      case Codec::kF16: with_codec<Codec::kF16>(side, use); break;
      case Codec::kE4m3: with_codec<Codec::kE4m3>(side, use); break;
      case Codec::kE5m2: with_codec<Codec::kE5m2>(side, use); break;
      case Codec::kInt8: with_codec<Codec::kInt8>(side, use); break;
      default: with_codec<Codec::kInt4>(side, use);
    }
  }
}

static __device__ __noinline__ uint32_t load_unaligned_word(const uint8_t *from) {
  return static_cast<uint32_t>(nbk_read_element(from, 0, 32));
}

// Words past the end of a head stay zero.
template <int kHead, Codec kCodec, int kLanes>
struct Heads {
  static constexpr int kBytes = kHead * bits_of(kCodec) / 8;
  static constexpr int kTokens = kTile * kLanes / kWarp;
  static constexpr int kOctetWords = bits_of(kCodec) / 4;
  static constexpr int kWords = kHead / kOctet / kLanes * kOctetWords;
  static constexpr int kPieceWords = piece_octets(kHead, bits_of(kCodec), kLanes) * kOctetWords;

  uint32_t words[kTokens][kWords] = {};

  __device__ __forceinline__ static int part() {
    return kLanes == kKeyLanes ? lane_index() % 4 : lane_index() / 4;
  }

  // In the tile, as the tensor cores want them.
  __device__ __forceinline__ static int token(int index) {
    if constexpr (kLanes == kKeyLanes) return lane_index() / 4 + index * 8;
    return lane_index() % 4 * 2 + index % 2 + index / 2 * 8;
  }

  // Where a byte of a tile is in a stage. The lanes that read together then have their own banks.
  __device__ __forceinline__ static int place(int token, int byte) {
    const int linear = token * kBytes + byte;
    if constexpr (kLanes == kKeyLanes) return kBytes >= 128 ? linear ^ token % 2 * 64 : linear;
    return kBytes >= 64 ? linear ^ token / 2 % 4 * 32 : linear;
  }

  // A lane's part in copying a tile to a stage. It reads all its addresses before it starts any
  // copy, because each switch between the two stalls.
  class Copy {
   public:
    __device__ __forceinline__ explicit Copy(uint32_t heads_at) {
#pragma unroll
      for (int i = 0; i < kTurns; ++i) from_[i] = shared<const uint8_t *>(heads_at + token(i) * 8) + start();
    }

    // What is past the end of a head stays as it is.
    __device__ __forceinline__ void begin(const Side &side, uint32_t stage) const {
#pragma unroll
      for (int i = 0; i < kTurns; ++i) {
        const int half = i * kTogether / 8;
        const uint32_t to = stage + place(token(i) - half * 8, start()) + half * 8 * kBytes;
#pragma unroll
        for (int at = 0; at < kBytes; at += kSpan) {
          if (at >= side.head_bytes - start()) continue;
#ifdef EVICT
          asm volatile("cp.async.cg.shared.global.L2::cache_hint" LOAD_HINT " [%0], [%1], 16, %2;" ::"r"(to + at), "l"(from_[i] + at), "l"(0x12F0000000000000ULL) : "memory");
#else
          asm volatile("cp.async.cg.shared.global" LOAD_HINT " [%0], [%1], 16;" ::"r"(to + at), "l"(from_[i] + at) : "memory");
#endif
        }
      }
    }

   private:
    static constexpr int kSpan = kBytes < 128 ? kBytes : 128;  // Of a head, in one instruction.
    static constexpr int kTogether = kWarp * 16 / kSpan;
    static constexpr int kTurns = kTile / kTogether;

    __device__ __forceinline__ static int token(int turn) { return lane_index() * 16 / kSpan + turn * kTogether; }
    __device__ __forceinline__ static int start() { return lane_index() * 16 % kSpan; }

    const uint8_t *from_[kTurns];
  };

  __device__ __forceinline__ void read(uint32_t stage) {
    using Piece = Access<kPieceWords * 4>;
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
#pragma unroll
      for (int word = 0; word < kWords; word += kPieceWords) {
        const int at = word * 4 * kLanes;
        const Piece piece = shared<Piece>(stage + place(token(i % (kTokens / 2)), part() * kPieceWords * 4 + at % 128) + (i / (kTokens / 2) * 8 * kBytes + at / 128 * 128));
        __builtin_memcpy(&words[i][word], &piece, sizeof piece);
      }
    }
  }

  // Straight from the cache, with any alignment.
  __device__ __forceinline__ void load(const Side &side, uint32_t heads_at) {
    const int start = part() * kPieceWords * 4;
    const uint8_t *from[kTokens];
#pragma unroll
    for (int i = 0; i < kTokens; ++i) from[i] = shared<const uint8_t *>(heads_at + token(i) * 8) + start;
    if (!side.codes.is_aligned) {
      load_words(side, from, side.head_bytes - start);
      return;
    }
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
#pragma unroll
      for (int word = 0; word < kWords; word += kPieceWords) {
        const int at = word * 4 * kLanes;
        if (at < side.head_bytes - start) load_piece(&words[i][word], from[i] + at);
      }
    }
  }

 private:
  __device__ __forceinline__ static void load_piece(uint32_t *to, const uint8_t *from) {
    if constexpr (kPieceWords == 4) {
      asm volatile("ld.global.L1::no_allocate.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "l"(from));
    } else if constexpr (kPieceWords == 2) {
      asm volatile("ld.global.L1::no_allocate.L2::256B.v2.b32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
    } else {
      asm volatile("ld.global.L1::no_allocate.L2::256B.b32 %0, [%1];" : "=r"(to[0]) : "l"(from));
    }
  }

  __device__ __forceinline__ void load_words(const Side &side, const uint8_t *(&from)[kTokens],
                                             int bytes) {
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      const int at = (word / kPieceWords * kLanes * kPieceWords + word % kPieceWords) * 4;
      if (at >= bytes) continue;
#pragma unroll
      for (int i = 0; i < kTokens; ++i) {
        words[i][word] = side.codes.has_words
                             ? __ldca(reinterpret_cast<const uint32_t *>(from[i] + at))
                             : load_unaligned_word(from[i] + at);
      }
    }
  }
};

// The zeros and the relative scales of the two halves of a pair.
struct Levels {
  uint32_t zeros;
  uint32_t scales;
};

// Eight codes to four pairs: of neighbours, or for nibbles of those four apart.
template <Codec kCodec, bool kIsGrouped>
__device__ __forceinline__ void widen(const uint32_t *words, uint32_t flip, Levels levels,
                                      uint32_t *pairs) {
  using Integers = SmallIntegers<NBK_F16>;
  if constexpr (kCodec == Codec::kInt4) {
    const uint32_t word = words[0] ^ flip;
    pairs[0] = Integers::nibbles<0>(word, levels.zeros);
    pairs[1] = Integers::nibbles<1>(word, levels.zeros);
    pairs[2] = Integers::nibbles<2>(word, levels.zeros);
    pairs[3] = Integers::nibbles<3>(word, levels.zeros);
  } else {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if constexpr (kCodec == Codec::kInt8) {
        pairs[2 * i] = Integers::bytes<0>(words[i] ^ flip, levels.zeros);
        pairs[2 * i + 1] = Integers::bytes<1>(words[i] ^ flip, levels.zeros);
      } else if constexpr (kCodec == Codec::kE4m3) {
        pairs[2 * i] = widen_e4m3<NBK_F16>(words[i]);
        pairs[2 * i + 1] = widen_e4m3<NBK_F16>(words[i] >> 16);
      } else if constexpr (kCodec == Codec::kE5m2) {
        pairs[2 * i] = __byte_perm(words[i], 0, 0x1404);
        pairs[2 * i + 1] = __byte_perm(words[i], 0, 0x3424);
      } else {
        pairs[2 * i] = words[2 * i];
        pairs[2 * i + 1] = words[2 * i + 1];
      }
    }
  }
  if constexpr (kIsGrouped && bits_of(kCodec) < 16) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      pairs[i] = multiply_add_pairs<NBK_F16>(pairs[i], levels.scales, 0x80008000U);
  }
}

// An octet of each of two tokens, to eight pairs of one element of both.
template <Codec kCodec, bool kIsGrouped>
__device__ __forceinline__ void widen_across(const uint32_t *first, const uint32_t *second,
                                             uint32_t flip, Levels levels,
                                             uint32_t (&pairs)[kOctet]) {
  constexpr int kWords = bits_of(kCodec) / 4;
  constexpr bool kHasBytes = bits_of(kCodec) == 8;
  uint32_t mixed[2 * kWords];
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    mixed[2 * i] = __byte_perm(first[i], second[i], kHasBytes ? 0x5140 : 0x5410);
    mixed[2 * i + 1] = __byte_perm(first[i], second[i], kHasBytes ? 0x7362 : 0x7632);
  }
  widen<kCodec, kIsGrouped>(mixed, flip, levels, pairs);
  widen<kCodec, kIsGrouped>(mixed + kWords, flip, levels, pairs + kOctet / 2);
}

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_HEADS_CUH
