// Turns a thread's number into positions. A GPU has no divide instruction, so the host prepares
// each division as a multiplication.
#ifndef CPP_KERNELS_COMMON_INDEX_CUH
#define CPP_KERNELS_COMMON_INDEX_CUH

#include "cpp/tensor/walk.h"

namespace nbk {

// Granlund and Montgomery's round-up method, exact for every non-negative int64_t.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value) : value_(value) {
    while (int64_t{1} << shift_ < value) ++shift_;
    const auto excess = static_cast<__uint128_t>((int64_t{1} << shift_) - value);
    multiplier_ = static_cast<uint64_t>((excess << 64) / static_cast<uint64_t>(value)) + 1;
  }

  __host__ __device__ int64_t value() const { return value_; }

  // Returns the remainder, and leaves the quotient in `number`.
  __device__ __forceinline__ int64_t split(int64_t &number) const {
    const auto whole = static_cast<uint64_t>(number);
    number = static_cast<int64_t>((__umul64hi(whole, multiplier_) + whole) >> shift_);
    return static_cast<int64_t>(whole) - number * value_;
  }

 private:
  int64_t value_ = 1;
  uint64_t multiplier_ = 1;
  int32_t shift_ = 0;
};

// nbk_walk_at for kernels, which must take it as a __grid_constant__ to index it in place.
class Walker {
 public:
  explicit Walker(const nbk_walk &walk) : start_(walk.start), rank_(walk.rank) {
    for (int i = 0; i < rank_; ++i) {
      extents_[i] = Divisor(walk.axes[i].extent);
      steps_[i] = walk.axes[i].step;
    }
  }

  __device__ nbk_place start() const { return start_; }

  __device__ __forceinline__ nbk_place at(int64_t index) const {
    nbk_place place = start_;
#pragma unroll 1
    for (int i = 0; i < rank_; ++i) {
      const int64_t along = i + 1 < rank_ ? extents_[i].split(index) : index;
      place.out += along * steps_[i].out;
      place.in += along * steps_[i].in;
    }
    return place;
  }

 private:
  nbk_place start_;
  int32_t rank_;
  Divisor extents_[NBK_MAX_RANK];
  nbk_place steps_[NBK_MAX_RANK] = {};
};

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_INDEX_CUH
