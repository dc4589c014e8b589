// Times nbk_embed on a bf16 table of 128,256 by 2,048.
#include "bench/sets.h"

enum { VOCABULARY = 128256, WIDTH = 2048 };
enum { IDS, OUT, TABLE };

static void run(void *given, const nbk_exec *exec, int set) {
  const tensor_sets *self = given;
  const nbk_view ids = view_in_set(self, IDS, set);
  const nbk_view out = view_in_set(self, OUT, set);
  nbk_weight table;
  require(nbk_weight_init(&table, &self->tensors[TABLE].view));
  require(nbk_embed(exec, &out, &table, &ids, NULL));
}

static bool is_correct(void *given) {
  nbk_tensor host[OUT + 1];
  const float *values[OUT + 1];
  for (int i = 0; i <= OUT; ++i) {
    host[i] = last_row(given, i);
    values[i] = host[i].view.data;
  }
  const tensor_sets *self = given;
  const int64_t id = (int64_t)values[IDS][host[IDS].view.shape[0] - 1];
  const nbk_view row = view_at(&self->tensors[TABLE].view, 0, id);
  nbk_tensor wanted = floats_on_host(&row);
  bool correct = true;
  for (int i = 0; i < WIDTH; ++i) correct &= values[OUT][i] == ((const float *)wanted.view.data)[i];
  nbk_tensor_destroy(&wanted);
  for (int i = 0; i <= OUT; ++i) nbk_tensor_destroy(&host[i]);
  return correct;
}

static bench_job prepare(const bench_case *given) {
  const int64_t rows = *(const int64_t *)given->parameters;
  const int64_t bytes = rows * WIDTH * 4;
  tensor_sets *self = create_sets(given, bytes / 2);
  require(
      nbk_fill_integers(NULL, add_to_sets(self, IDS, NBK_I32, rows, 0), 0, VOCABULARY - 1, NULL));
  add_to_sets(self, OUT, NBK_BF16, rows, WIDTH);
  require(nbk_tensor_create(&self->tensors[TABLE], NBK_BF16, self->device, 2,
                            (int64_t[]){VOCABULARY, WIDTH}, NULL));
  require(nbk_fill_normal(NULL, &self->tensors[TABLE].view, 0, 1, NULL));
  return (bench_job){self, self->count, bytes, run, is_correct, release_sets, NULL};
}

static const bench_case cases[] = {
    {"embed/bf16/t1", NBK_DEVICE_CUDA, prepare, &(const int64_t){1}},
    {"embed/bf16/t2048", NBK_DEVICE_CUDA, prepare, &(const int64_t){2048}},
    {0},
};
BENCH_CASES(cases)
