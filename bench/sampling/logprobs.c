// Times nbk_logprobs for one token of each row, and for the top 20 too.
#include "bench/sampling/rows.h"

enum { TOKENS = FIRST_OWN_TENSOR, CHOSEN, TOP_TOKENS };

// The variant is the number of top tokens. If there are any, OUT has their log-probabilities.
static void call(const nbk_exec *exec, const nbk_view *views, const rows_case *which) {
  if (which->variant == 0) {
    require(nbk_logprobs(exec, &views[OUT], &views[LOGITS], &views[TOKENS], NULL));
    return;
  }
  const nbk_logprobs_options options = {
      .struct_size = sizeof options, .top_tokens = &views[TOP_TOKENS], .top_logprobs = &views[OUT]};
  require(nbk_logprobs(exec, &views[CHOSEN], &views[LOGITS], &views[TOKENS], &options));
}

static bench_job prepare(const bench_case *given) {
  static const rows_op op = {call, 1e-5F};
  const rows_case *which = given->parameters;
  tensor_sets *sets = create_rows(given, 2);
  add_to_sets(sets, OUT, NBK_F32, which->rows, which->variant);
  add_constant(sets, TOKENS, NBK_I32, which->rows, 1000);
  add_to_sets(sets, CHOSEN, NBK_F32, which->rows, 0);
  add_to_sets(sets, TOP_TOKENS, NBK_I32, which->rows, which->variant);
  return job_of_rows(sets, &op, 2);
}

static const bench_case cases[] = {
    {"logprobs/chosen/b1", NBK_DEVICE_CUDA, prepare, &(const rows_case){1, 0}},
    {"logprobs/chosen/b64", NBK_DEVICE_CUDA, prepare, &(const rows_case){64, 0}},
    {"logprobs/top20/b1", NBK_DEVICE_CUDA, prepare, &(const rows_case){1, 20}},
    {"logprobs/top20/b64", NBK_DEVICE_CUDA, prepare, &(const rows_case){64, 20}},
    {0},
};
BENCH_CASES(cases)
