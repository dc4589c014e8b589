// Ways to spread the tokens over the experts.
#include "tests/kernels/moe/call.h"
#include "tests/support/random.h"

int64_t route_evenly(pair_to_route pair) { return random_int(pair.random, 0, pair.experts - 1); }

int64_t route_skewed(pair_to_route pair) {
  return nbk_min(__builtin_ctzll(random_bits(pair.random) | UINT64_C(1) << 63), pair.experts - 1);
}

int64_t route_to_the_last(pair_to_route pair) { return pair.experts - 1; }

int64_t route_with_padding(pair_to_route pair) {
  const bool is_padding = pair.token % 7 == 2 || random_int(pair.random, 0, 2) == 0;
  return is_padding ? route_nowhere(pair) : route_evenly(pair);
}

int64_t route_nowhere(pair_to_route pair) {
  const int32_t ids[] = {-1, -2, -pair.experts - 1, INT32_MIN};
  return ids[random_int(pair.random, 0, COUNT_OF(ids) - 1)];
}
