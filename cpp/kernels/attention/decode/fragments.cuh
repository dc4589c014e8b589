// A lane's fragments of a KV tile, in registers. The tensor cores do not mind the order of a
// head's elements, so each lane takes contiguous pieces.
#ifndef CPP_KERNELS_ATTENTION_DECODE_FRAGMENTS_CUH
#define CPP_KERNELS_ATTENTION_DECODE_FRAGMENTS_CUH

#include "cpp/kernels/attention/decode/params.cuh"
#include "cpp/kernels/common/device/packet.cuh"
#include "cpp/kernels/common/device/ptx/cp_async.cuh"

namespace nbk::attention::decode {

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

static __device__ __noinline__ uint32_t load_unaligned_word(const uint8_t *from) {
  return static_cast<uint32_t>(nbk_read_element(from, 0, 32));
}

// Past the end of a head, K's words are zeros. V's may be anything, as nobody reads their sums.
template <int kHead, Codec kCodec, int kLanes>
struct Fragments {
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
      for (int i = 0; i < kTurns; ++i)
        from_[i] = shared<const uint8_t *>(heads_at + token(i) * 8) + start();
    }

    // What is past the end of a head stays as it is.
    __device__ __forceinline__ void begin(const KvOperand &operand, uint32_t stage) const {
#pragma unroll
      for (int i = 0; i < kTurns; ++i) {
        const int half = i * kTogether / 8;
        const int own = place(token(i) - half * 8, start());
        // A sum, as stages are aligned. But given a sum with a term that all lanes share, CUDA 13.0
        // turns a copy that has a cache policy into an illegal instruction.
        const uint32_t to = ((stage + (own & -128)) ^ (own & 127)) + half * 8 * kBytes;
#pragma unroll
        for (int at = 0; at < kBytes; at += kSpan) {
          if (at >= operand.head_bytes - start()) continue;
          copy_piece(to + at, from_[i] + at);
        }
      }
    }

   private:
    static constexpr int kSpan = kBytes < 128 ? kBytes : 128;  // Of a head, in one instruction.
    static constexpr int kTogether = kWarp * 16 / kSpan;
    static constexpr int kTurns = kTile / kTogether;

    __device__ __forceinline__ static int token(int turn) {
      return lane_index() * 16 / kSpan + turn * kTogether;
    }
    __device__ __forceinline__ static int start() { return lane_index() * 16 % kSpan; }

    // Leaving L2 first keeps the code, tables and partials there. But a short head shares its line
    // with a neighbour, which another block is about to read.
    __device__ __forceinline__ static void copy_piece(uint32_t to, const uint8_t *from) {
      if constexpr (kBytes >= 128) {
        cp_async_16_evict_first(to, from);
      } else {
        cp_async_16_whole_line(to, from);
      }
    }

    const uint8_t *from_[kTurns];
  };

  __device__ __forceinline__ void read(uint32_t stage) {
    using Piece = Access<kPieceWords * 4>;
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
#pragma unroll
      for (int word = 0; word < kWords; word += kPieceWords) {
        const int at = word * 4 * kLanes;
        const Piece piece = shared<Piece>(
            stage + place(token(i % (kTokens / 2)), part() * kPieceWords * 4 + at % 128) +
            (i / (kTokens / 2) * 8 * kBytes + at / 128 * 128));
        __builtin_memcpy(&words[i][word], &piece, sizeof piece);
      }
    }
  }

  // Straight from the cache, with any alignment.
  __device__ __forceinline__ void load(const KvOperand &operand, uint32_t heads_at) {
    const int start = part() * kPieceWords * 4;
    const uint8_t *from[kTokens];
#pragma unroll
    for (int i = 0; i < kTokens; ++i)
      from[i] = shared<const uint8_t *>(heads_at + token(i) * 8) + start;
    if (!operand.codes.is_aligned) {
      load_words(operand, from, operand.head_bytes - start);
      return;
    }
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
#pragma unroll
      for (int word = 0; word < kWords; word += kPieceWords) {
        const int at = word * 4 * kLanes;
        if (at < operand.head_bytes - start) load_piece(&words[i][word], from[i] + at);
      }
    }
  }

 private:
  __device__ __forceinline__ static void load_piece(uint32_t *to, const uint8_t *from) {
    if constexpr (kPieceWords == 4) {
      asm volatile("ld.global.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "l"(from));
    } else if constexpr (kPieceWords == 2) {
      asm volatile("ld.global.L1::no_allocate.L2::128B.v2.b32 {%0, %1}, [%2];"
                   : "=r"(to[0]), "=r"(to[1])
                   : "l"(from));
    } else {
      asm volatile("ld.global.L1::no_allocate.L2::128B.b32 %0, [%1];" : "=r"(to[0]) : "l"(from));
    }
  }

  __device__ __forceinline__ void load_words(const KvOperand &operand,
                                             const uint8_t *(&from)[kTokens], int bytes) {
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      const int at = (word / kPieceWords * kLanes * kPieceWords + word % kPieceWords) * 4;
      if (at >= bytes) continue;
#pragma unroll
      for (int i = 0; i < kTokens; ++i) {
        words[i][word] = operand.codes.has_words ? load_global<uint32_t>(from[i] + at)
                                                 : load_unaligned_word(from[i] + at);
      }
    }
  }
};

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_FRAGMENTS_CUH
