// Times nbk_sample with a top-k of 50 and a top-p of 0.9, with that top-p alone, and with a
// temperature alone. Normal logits are the worst case for top-p, which keeps most of them.
#include "bench/sampling/rows.h"

enum { SEEDS = FIRST_OWN_TENSOR, POSITIONS, TOP_K, SETTING };
enum { BOTH_CUTS, TOP_P_ALONE, TEMPERATURE_ALONE };

static void call(const nbk_exec *exec, const nbk_view *views, const rows_case *which) {
  nbk_sample_options options = {.struct_size = sizeof options};
  if (which->variant == BOTH_CUTS) options.top_k = &views[TOP_K];
  *(which->variant == TEMPERATURE_ALONE ? &options.temperature : &options.top_p) = &views[SETTING];
  require(
      nbk_sample(exec, &views[OUT], &views[LOGITS], &views[SEEDS], &views[POSITIONS], &options));
}

static bench_job prepare(const bench_case *given) {
  static const rows_op op = {call, NEAR_TOKENS};
  const int64_t rows = ((const rows_case *)given->parameters)->rows;
  tensor_sets *sets = create_rows(given, 2);
  add_to_sets(sets, OUT, NBK_I32, rows, 0);
  require(nbk_fill_bits(NULL, add_to_sets(sets, SEEDS, NBK_I64, rows, 0), NULL));
  add_to_sets(sets, POSITIONS, NBK_I32, rows, 0);
  add_constant(sets, TOP_K, NBK_I32, rows, 50);
  add_constant(sets, SETTING, NBK_F32, rows, 0.9);
  return job_of_rows(sets, &op, 2);
}

static const bench_case cases[] = {
    {"sample/bf16/b1", NBK_DEVICE_CUDA, prepare, &(const rows_case){1, BOTH_CUTS}},
    {"sample/bf16/b64", NBK_DEVICE_CUDA, prepare, &(const rows_case){64, BOTH_CUTS}},
    {"sample/top_p/b1", NBK_DEVICE_CUDA, prepare, &(const rows_case){1, TOP_P_ALONE}},
    {"sample/top_p/b64", NBK_DEVICE_CUDA, prepare, &(const rows_case){64, TOP_P_ALONE}},
    {"sample/temperature/b1", NBK_DEVICE_CUDA, prepare, &(const rows_case){1, TEMPERATURE_ALONE}},
    {"sample/temperature/b64", NBK_DEVICE_CUDA, prepare, &(const rows_case){64, TEMPERATURE_ALONE}},
    {0},
};
BENCH_CASES(cases)
