#include "tests/types/probe.h"
#include "tests/types/static_checks.h"

namespace {

#ifdef __x86_64__
// With FMA instructions at hand, GCC fuses whatever C++ it can.
__attribute__((target("fma"))) void probe_with_fma(probe_result *result, uint64_t seed) {
  probe(result, seed);
}
#endif

}  // namespace

void probe_in_backend(probe_result *results, int count) {
  for (int seed = 0; seed < count; ++seed) {
#ifdef __x86_64__
    if (seed % 2 == 0 && __builtin_cpu_supports("fma")) {
      probe_with_fma(&results[seed], seed);
      continue;
    }
#endif
    probe(&results[seed], seed);
  }
}
