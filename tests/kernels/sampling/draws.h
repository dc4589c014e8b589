// The inputs of a draw, and an oracle for it that sorts, in double precision.
#ifndef TESTS_KERNELS_SAMPLING_DRAWS_H
#define TESTS_KERNELS_SAMPLING_DRAWS_H

#include "tests/support/op.h"

enum { LOGITS, SEEDS, POSITIONS, TEMPERATURE, TOP_K, TOP_P, MIN_P, DRAW_INPUTS };

typedef struct draws {
  op_case which;
  bool has_defaults;  // The call passes no settings.
  test_tensor inputs[DRAW_INPUTS];
} draws;

// Also lists the tensors as the call's inputs.
void create_draws(draws *self, op_case which, test_call *call);
void destroy_draws(draws *self);
nbk_sample_options options_of(const draws *self);

// With ties, masks, infinities and NaN.
void fill_logits(const nbk_view *logits, uint64_t *random);

// Those, and every kind of setting.
void fill_draws(const draws *self, uint64_t *random);

// Uploads draws that all have the logits log(masses) / 2 and one value of each setting, but for the
// input `varied`, which counts the rows.
void upload_repeats(draws *self, const double *masses, const double settings[DRAW_INPUTS],
                    int varied);

// Of a host vector. value_at and set_value_at stop at 32 bits.
double element_of(const nbk_view *vector, int64_t index);
void set_element(const nbk_view *vector, int64_t index, double value);

// Into the expected view.
void download(const test_tensor *tensor);

// NaN gives -infinity, and predicts a fault.
double logit_at(const nbk_view *logits, int64_t row, int64_t token);

typedef struct law {
  double *shares;  // Of each token, for the caller to free. They add up to 1, or are all 0.
  double error;    // Of an op's sum of some of them.
  int64_t argmax;
  bool is_greedy;
} law;

// What the row's settings make of these logits. It predicts their faults.
law find_law(const draws *self, const nbk_view *logits, int64_t row);

// The two halves of the row's random bits.
uint64_t random_half(const draws *self, int64_t row, int half);

// The token at `fraction` of the shares' total. Nearly always one: there are more only if that is
// within `error` of a boundary.
test_estimate token_at(const double *shares, int64_t count, double fraction, double error);

// nbk_sample's.
test_estimate estimate_draw(const draws *self, int64_t row, const law *rule);

// That `count` of `trials` is about their `share`.
void expect_share(const char *what, int token, double count, double trials, double share);

#endif  // TESTS_KERNELS_SAMPLING_DRAWS_H
