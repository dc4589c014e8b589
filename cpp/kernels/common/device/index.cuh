// Turns a thread's number into positions. A GPU has no divide instruction, so the host prepares
// each division as a multiplication.
#ifndef CPP_KERNELS_COMMON_DEVICE_INDEX_CUH
#define CPP_KERNELS_COMMON_DEVICE_INDEX_CUH

#include <nibkern/types/arithmetic.h>

#include "cpp/tensor/walk.h"

namespace nbk {

// Granlund and Montgomery's round-up method, exact for numbers below 2^63, or with a quarter of the
// instructions for a uint32_t below 2^31.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value) : value_(value) {
    while (int64_t{1} << shift_ < value) ++shift_;
    const auto excess = static_cast<__uint128_t>((int64_t{1} << shift_) - value);
    const auto fraction = static_cast<uint64_t>((excess << 64) / static_cast<uint64_t>(value));
    multiplier_ = fraction + 1;
    short_multiplier_ = static_cast<uint32_t>(fraction >> 32) + 1;
  }

  __host__ __device__ int64_t value() const { return value_; }

  // Returns the remainder, and leaves the quotient in `number`.
  __device__ __forceinline__ int64_t split(int64_t &number) const {
    const auto whole = static_cast<uint64_t>(number);
    number = static_cast<int64_t>((__umul64hi(whole, multiplier_) + whole) >> shift_);
    return static_cast<int64_t>(whole) - number * value_;
  }

  // The divisor is below 2^31 too.
  __device__ __forceinline__ uint32_t split(uint32_t &number) const {
    const uint32_t whole = number;
    number = (__umulhi(whole, short_multiplier_) + whole) >> shift_;
    return whole - number * static_cast<uint32_t>(value_);
  }

 private:
  int64_t value_ = 1;
  uint64_t multiplier_ = 1;
  uint32_t short_multiplier_ = 1;
  int32_t shift_ = 0;
};

// The elements that fill whole bytes in every format.
constexpr int kWholeByteGroup = 8;

// Consecutive elements, numbered across all runs.
struct Group {
  int64_t first;
  int count;
};

// Cuts equal runs of elements into groups, one for each thread. No group spans two runs.
class Groups {
 public:
  // `run` divides `elements`. Each run's first group lacks `lead` elements, fewer than `size`.
  Groups(int64_t elements, int64_t run, int size, int lead)
      : size_(size),
        lead_(lead),
        run_(run),
        per_run_(nbk_div_ceil(run + lead, size)),
        count_(per_run_.value() * (elements / run)) {}

  // A lone run may start anywhere, so it is cut at the output's multiples of `size`, a power of
  // two. `start` is the position of the output's first element.
  static int lead_for(int64_t elements, int64_t run, int size, int64_t start) {
    return run == elements ? static_cast<int>(start & (size - 1)) : 0;
  }

  __host__ __device__ int64_t count() const { return count_; }

  // `index` is below count().
  __device__ __forceinline__ Group at(int64_t index) const {
    int64_t run = index;
    const int64_t unclipped = per_run_.split(run) * size_ - lead_;
    const int64_t begin = nbk_max(unclipped, 0);
    return {run * run_ + begin, static_cast<int>(nbk_min(unclipped + size_, run_) - begin)};
  }

 private:
  int size_;
  int lead_;
  int64_t run_;
  Divisor per_run_;
  int64_t count_;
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

  // `Index` is int64_t, or uint32_t for a walk of fewer than 2^31 steps.
  template <class Index>
  __device__ __forceinline__ nbk_place at(Index index) const {
    nbk_place place = start_;
#pragma unroll 1
    for (int i = 0; i < rank_; ++i) {
      const Index along = extents_[i].split(index);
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

#endif  // CPP_KERNELS_COMMON_DEVICE_INDEX_CUH
