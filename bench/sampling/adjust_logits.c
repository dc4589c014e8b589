// Times nbk_adjust_logits from bf16 to f32, with all three penalties and a mask.
#include "bench/sampling/rows.h"

enum { HISTORY = FIRST_OWN_TENSOR, PENALTY, MASK };
enum { BYTES_OF_LOGIT = 6 };

static void call(const nbk_exec *exec, const nbk_view *views, const rows_case *which) {
  (void)which;
  const nbk_adjust_logits_options options = {.struct_size = sizeof options,
                                             .history = &views[HISTORY],
                                             .repetition = &views[PENALTY],
                                             .frequency = &views[PENALTY],
                                             .presence = &views[PENALTY],
                                             .mask = &views[MASK]};
  require(nbk_adjust_logits(exec, &views[OUT], &views[LOGITS], &options));
}

// The variant is the length of the history.
static bench_job prepare(const bench_case *given) {
  static const rows_op op = {call, 0};
  const rows_case *which = given->parameters;
  tensor_sets *sets = create_rows(given, BYTES_OF_LOGIT);
  add_to_sets(sets, OUT, NBK_F32, which->rows, VOCABULARY);
  require(nbk_fill_integers(NULL, add_to_sets(sets, HISTORY, NBK_I32, which->rows, which->variant),
                            0, VOCABULARY - 1, NULL));
  add_constant(sets, PENALTY, NBK_F32, which->rows, 1.1);
  require(
      nbk_fill_bits(NULL, add_to_sets(sets, MASK, NBK_I32, which->rows, VOCABULARY / 32), NULL));
  return job_of_rows(sets, &op, BYTES_OF_LOGIT);
}

static const bench_case cases[] = {
    {"adjust_logits/s4096/b1", NBK_DEVICE_CUDA, prepare, &(const rows_case){1, 4096}},
    {"adjust_logits/s4096/b64", NBK_DEVICE_CUDA, prepare, &(const rows_case){64, 4096}},
    {"adjust_logits/s32768/b64", NBK_DEVICE_CUDA, prepare, &(const rows_case){64, 32768}},
    {0},
};
BENCH_CASES(cases)
