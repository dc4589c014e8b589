// The rotation of NBK_CACHE_HADAMARD, as a product with Sylvester's matrix.
#include "tests/kernels/attention/call.h"
#include "tests/support/tolerances.h"

enum { LARGEST_BLOCK = 64 };

void attention_rotate(double *head, int64_t size, double *errors) {
  int n = LARGEST_BLOCK;
  while (size % n != 0) n /= 2;
  for (int64_t first = 0; first < size; first += n) {
    double terms[LARGEST_BLOCK];
    double magnitudes = 0;
    for (int j = 0; j < n; ++j) {
      terms[j] = head[first + j] / sqrt(n);
      magnitudes += fabs(terms[j]);
    }
    for (int i = 0; i < n; ++i) {
      double sum = 0;
      for (int j = 0; j < n; ++j) sum += __builtin_parity(i & j) ? -terms[j] : terms[j];
      head[first + i] = sum;
      if (errors) errors[first + i] = ATTENTION_HADAMARD_EPSILONS(n) * magnitudes;
    }
  }
}
