// Turns the codes of a packed tile in shared memory into operands for the tensor cores.
#ifndef CPP_KERNELS_MATMUL_CODECS_CUH
#define CPP_KERNELS_MATMUL_CODECS_CUH

#include "cpp/kernels/common/device/pairs.cuh"
#include "cpp/kernels/common/device/ptx/mma.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/common/weight/packed_tile.cuh"
#include "cpp/kernels/matmul/params.cuh"

namespace nbk::matmul {

__device__ __forceinline__ float table_level(const Matrix &matrix, int code) {
  return nbk_read_as(NBK_F32, &matrix.table, matrix.table.start + code * matrix.table.step);
}

// For the block's first warps together. The entry of a byte is the pair of its two nibbles' levels,
// or twice its own.
template <nbk_dtype kX>
__device__ __forceinline__ void build_table(const Params &params, int warps) {
  const auto level_of = [&](uint32_t code) {
    code &= static_cast<uint32_t>(nbk_low_bits(params.codes.bits));
    if (params.is_signs) return code ? 1.0F : -1.0F;
    if (!params.matrix[0].table.data) return nbk_decode(params.codes, code);
    return table_level(params.matrix[0], static_cast<int>(code));
  };
#pragma unroll 1
  for (uint32_t byte = threadIdx.x; byte < NBK_MOST_LEVELS; byte += warps * kWarp) {
    const float high = level_of(params.layout.codec == NBK_CODEC_TABLE4 ? byte >> 4 : byte);
    const uint32_t pair =
        nbk_encode_pair(nbk_format_of(kX), level_of(byte), high, NBK_OVERFLOW_NONFINITE);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      shared<uint4>(SharedStorage::table() + byte * 128 + (byte + i) % 8 * 16) = {pair, pair, pair,
                                                                                  pair};
  }
  sync_first_warps(warps);
}

// Of each 16 slots, the tensor cores want 2t, 2t + 1, 2t + 8 and 2t + 9 in lane 4g + t. The order
// does not change the sum, so a kernel that can fetch x to match takes the four from 4t, which lie
// together. wgmma reads x by itself, and needs `kIsInOrder`.
template <nbk_dtype kX, nbk_codec kCodec, bool kIsInOrder = false>
class Codec {
 public:
  static constexpr nbk_dtype kOperand = kX;
  static constexpr int kBits = nbk_codec_bits(kCodec);
  static constexpr int kChunks = (kBits == 16 ? NBK_TILE_K / 2 : NBK_TILE_K) / NBK_TILE;
  static constexpr int kChunksInWords = 16 / kBits;  // In the four words of one read.
  static constexpr bool kIsInteger = nbk_is_integer(kCodec);
  // What a level of 1 becomes.
  static constexpr float kUnit = kIsInteger ? SmallIntegers<kX>::kUnit : 1.0F;

  __device__ __forceinline__ explicit Codec(const nbk_weight_layout &layout) {
    const int lane = lane_index();
    if constexpr (kBits == 16) own_ = byte_offset(lane / 4, lane % 4 * 8);
    if constexpr (kBits == 8) own_ = byte_offset(lane % NBK_TILE, lane / NBK_TILE * 16);
    if constexpr (kBits == 4) own_ = lane * 16;
    if constexpr (kIsInOrder) {
      own_ =
          kBits == 4 ? (lane / 4 * 4 + lane % 4 / 2) * 16 : byte_offset(lane / 4, lane % 4 / 2 * 4);
      order_ = kCodec == NBK_CODEC_INT4 ? 0x6240 + lane % 2 * 0x1111 : 0x5410 + lane % 2 * 0x2222;
    }
    if constexpr (kCodec == NBK_CODEC_INT8) flip_ = pin_register(layout.code_bias * 0x01010101U);
    if constexpr (nbk_uses_table(kCodec))
      table_ = pin_register(SharedStorage::table() + lane_index() * 4);
  }

  // Chunk first + next, where a chunk is 16 slots. They are taken in order with the same `words`,
  // `first` is a multiple of kChunksInWords, and `next` is a constant after unrolling.
  __device__ __forceinline__ void widen(uint32_t codes, int first, int next,
                                        const uint32_t (&zeros)[2], uint32_t (&words)[4],
                                        uint32_t (&pairs)[4]) const {
    if (next % kChunksInWords == 0) read_words(codes, first + next, words);
    const int word = next % kChunksInWords * (kBits / 4);
    const uint32_t *own = &words[word];
    pairs[0] = pair<0>(own, zeros[0]);
    pairs[1] = pair<1>(own, zeros[1]);
    pairs[2] = pair<2>(own, zeros[0]);
    pairs[3] = pair<3>(own, zeros[1]);
  }

 private:
  __device__ __forceinline__ void read_words(uint32_t codes, int chunk,
                                             uint32_t (&words)[4]) const {
    if constexpr (kIsInOrder) {
      read_in_order(codes, chunk, words);
    } else if constexpr (kBits == 4) {
      const uint4 run = shared<uint4>(codes + own_ + chunk * (nibble_word_offset(0, 64) / 4));
      __builtin_memcpy(words, &run, sizeof run);
    } else if constexpr (kBits == 8) {
      ldmatrix_x4(words, codes + (own_ ^ chunk * NBK_TILE));
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint2 run =
            shared<uint2>(codes + byte_offset(half * 8, 0) + (own_ ^ chunk * NBK_TILE * 2));
        words[half] = run.x;
        words[half + 2] = run.y;
      }
    }
  }

  // Each word is half of what lane t / 2 would read, and half of what lane 2 + t / 2 would.
  __device__ __forceinline__ void read_in_order(uint32_t codes, int chunk,
                                                uint32_t (&words)[4]) const {
    uint32_t low[4];
    uint32_t high[4];
    if constexpr (kBits == 4) {
      const uint32_t at = codes + own_ + chunk * (nibble_word_offset(0, 64) / 4);
      const uint4 runs[] = {shared<uint4>(at), shared<uint4>(at + 32)};
      __builtin_memcpy(low, &runs[0], sizeof low);
      __builtin_memcpy(high, &runs[1], sizeof high);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t at = codes + (own_ ^ (chunk + i / 2) * NBK_TILE) + byte_offset(i % 2 * 8, 0);
        low[i] = shared<uint32_t>(at);
        high[i] = shared<uint32_t>(at + 8);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = __byte_perm(low[i], high[i], order_);
  }

  // A dot product picks the byte, scales it and adds the lane's address in one instruction.
  template <int kByte>
  __device__ __forceinline__ uint32_t look_up(uint32_t word) const {
    return shared<uint32_t>(__dp4a(word, 128U << 8 * kByte, table_));
  }

  // In the order of mma_m16n8k16. 8-bit codes have a word for each of the two rows.
  template <int kIndex>
  __device__ __forceinline__ uint32_t pair(const uint32_t *words, uint32_t zero) const {
    constexpr int kRow = kIndex % 2;
    constexpr int kSide = kIndex / 2;
    if constexpr (kCodec == NBK_CODEC_INT4) {
      return SmallIntegers<kX>::template nibbles<kIndex>(words[0], zero);
    } else if constexpr (kCodec == NBK_CODEC_TABLE4) {
      return look_up<kIndex>(words[0]);
    } else if constexpr (kCodec == NBK_CODEC_INT8) {
      return SmallIntegers<kX>::template bytes<kSide>(words[kRow] ^ flip_, zero);
    } else if constexpr (kCodec == NBK_CODEC_E4M3) {
      return widen_e4m3<kX>(words[kRow] >> 16 * kSide);
    } else if constexpr (kCodec == NBK_CODEC_TABLE8) {
      return __byte_perm(look_up<2 * kSide>(words[kRow]), look_up<2 * kSide + 1>(words[kRow]),
                         0x7610);
    } else {
      return words[kIndex];
    }
  }

  int own_ = 0;  // The lane's first read in a packed tile.
  uint32_t order_ = 0;
  uint32_t flip_ = 0;
  uint32_t table_ = 0;
};

}  // namespace nbk::matmul

#endif  // CPP_KERNELS_MATMUL_CODECS_CUH
