// Times nbk_verify_drafts on requests of four rows, at a temperature of 1 with no cuts. The drafts
// are arbitrary tokens, and the draft's logits unrelated to the target's.
#include "bench/sampling/rows.h"

// The seeds are the drafts and the positions too.
enum { SEEDS = FIRST_OWN_TENSOR, STARTS, COUNTS, DRAFT_LOGITS };
enum { EXACT, REJECTION };
enum { REQUEST_ROWS = 4 };

static void call(const nbk_exec *exec, const nbk_view *views, const rows_case *which) {
  nbk_verify_drafts_options options = {.struct_size = sizeof options};
  if (which->variant == REJECTION) options.draft_logits = &views[DRAFT_LOGITS];
  require(nbk_verify_drafts(exec, &views[OUT], &views[COUNTS], &views[LOGITS], &views[SEEDS],
                            &views[STARTS], &views[SEEDS], &views[SEEDS], &options));
}

static bench_job prepare(const bench_case *given) {
  static const rows_op op = {call, NEAR_TOKENS};
  const rows_case *which = given->parameters;
  const int64_t batch = which->rows / REQUEST_ROWS;
  const int bytes_of_logit = which->variant == REJECTION ? 4 : 2;
  tensor_sets *sets = create_rows(given, bytes_of_logit);
  add_to_sets(sets, OUT, NBK_I32, which->rows, 0);
  require(nbk_fill_integers(NULL, add_to_sets(sets, SEEDS, NBK_I32, which->rows, 0), 0,
                            VOCABULARY - 1, NULL));
  const nbk_view *starts = add_to_sets(sets, STARTS, NBK_I32, batch + 1, 0);
  for (int64_t i = 0; i <= batch; ++i) {
    const nbk_view column = view_at(starts, 1, i);
    require(nbk_fill_constant(NULL, &column, (double)(i * REQUEST_ROWS)));
  }
  add_to_sets(sets, COUNTS, NBK_I32, batch, 0);
  if (which->variant == REJECTION)
    add_to_sets(sets, DRAFT_LOGITS, NBK_BF16, which->rows, VOCABULARY);
  return job_of_rows(sets, &op, bytes_of_logit);
}

static const bench_case cases[] = {
    {"verify_drafts/exact/b4", NBK_DEVICE_CUDA, prepare, &(const rows_case){4, EXACT}},
    {"verify_drafts/exact/b64", NBK_DEVICE_CUDA, prepare, &(const rows_case){64, EXACT}},
    {"verify_drafts/rejection/b4", NBK_DEVICE_CUDA, prepare, &(const rows_case){4, REJECTION}},
    {"verify_drafts/rejection/b64", NBK_DEVICE_CUDA, prepare, &(const rows_case){64, REJECTION}},
    {0},
};
BENCH_CASES(cases)
