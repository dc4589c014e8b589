// Times nbk_sample on rows of 128,256 in bf16, with both top-k and top-p.
#include "bench/sets.h"

enum { VOCABULARY = 128256, KEPT = 50 };
enum { LOGITS, OUT, SEEDS, POSITIONS, TOP_K, TOP_P, TENSORS };

static void run(void *given, const nbk_exec *exec, int set) {
  nbk_view views[TENSORS];
  for (int i = 0; i < TENSORS; ++i) views[i] = view_in_set(given, i, set);
  const nbk_sample_options options = {sizeof options, 0, NULL, &views[TOP_K], &views[TOP_P]};
  require(
      nbk_sample(exec, &views[OUT], &views[LOGITS], &views[SEEDS], &views[POSITIONS], &options));
}

static bool is_correct(void *given) {
  nbk_tensor host[OUT + 1];
  const float *values[OUT + 1];
  for (int i = 0; i <= OUT; ++i) {
    host[i] = last_row(given, i);
    values[i] = host[i].view.data;
  }
  const int64_t token = (int64_t)values[OUT][host[OUT].view.shape[0] - 1];
  bool correct = token >= 0 && token < VOCABULARY;
  // An arbitrary token is among the top k once in 2,500 times.
  for (int i = 0, greater = 0; correct && i < VOCABULARY; ++i) {
    greater += values[LOGITS][i] > values[LOGITS][token];
    correct = greater < KEPT;
  }
  for (int i = 0; i <= OUT; ++i) nbk_tensor_destroy(&host[i]);
  return correct;
}

static bench_job prepare(const bench_case *given) {
  const int64_t rows = *(const int64_t *)given->parameters;
  const int64_t bytes = rows * VOCABULARY * 2;
  tensor_sets *self = create_sets(given, bytes);
  add_to_sets(self, LOGITS, NBK_BF16, rows, VOCABULARY);
  add_to_sets(self, OUT, NBK_I32, rows, 0);
  add_to_sets(self, POSITIONS, NBK_I32, rows, 0);
  require(nbk_fill_bits(NULL, add_to_sets(self, SEEDS, NBK_I64, rows, 0), NULL));
  require(nbk_fill_constant(NULL, add_to_sets(self, TOP_K, NBK_I32, rows, 0), KEPT));
  require(nbk_fill_constant(NULL, add_to_sets(self, TOP_P, NBK_F32, rows, 0), 0.9));
  return (bench_job){self, self->count, bytes, run, is_correct, release_sets, NULL};
}

static const bench_case cases[] = {
    {"sample/bf16/b1", NBK_DEVICE_CUDA, prepare, &(const int64_t){1}},
    {"sample/bf16/b64", NBK_DEVICE_CUDA, prepare, &(const int64_t){64}},
    {0},
};
BENCH_CASES(cases)
