// Times nbk_rope_apply on 32 heads of 128 in bf16: with one position a token, or with Qwen3-VL's
// three.
#include "bench/sets.h"

enum { HEADS = 32, HEAD_SIZE = 128, PAIRS = HEAD_SIZE / 2, WIDTH = HEADS * HEAD_SIZE, AXES = 3 };
enum { TABLE_ROWS = 4096, SPATIAL_PAIRS = 20 };
enum { Q, OUT, TABLE, POSITIONS };

typedef struct parameters {
  bool is_multimodal;
  int64_t tokens;
} parameters;

static int32_t position_of(int axis, int64_t token) {
  return (int32_t)((token + 1) * (2 * axis + 1) % TABLE_ROWS);
}

static void run(void *given, const nbk_exec *exec, int set) {
  const tensor_sets *self = given;
  const nbk_view table = self->tensors[TABLE].view;
  const nbk_view *positions = &self->tensors[POSITIONS].view;
  nbk_rope rope = {sizeof rope,
                   .positions = view_at(positions, 0, 0),
                   .cos = nbk_view_range(table, 1, 0, PAIRS),
                   .sin = nbk_view_range(table, 1, PAIRS, PAIRS),
                   .q = split_axis(view_in_set(self, Q, set), 1, HEAD_SIZE),
                   .q_out = split_axis(view_in_set(self, OUT, set), 1, HEAD_SIZE)};
  if (((const parameters *)self->parameters)->is_multimodal) {
    rope.flags = NBK_ROPE_INTERLEAVED_SECTIONS;
    rope.positions = *positions;
    rope.sections[0] = PAIRS - 2 * SPATIAL_PAIRS;
    rope.sections[1] = rope.sections[2] = SPATIAL_PAIRS;
  }
  const nbk_rope_apply_options options = {sizeof options, .flags = NBK_APPEND_CONSTANT_INDICES};
  require(nbk_rope_apply(exec, &rope, &options));
}

static bool is_correct(void *given) {
  const tensor_sets *self = given;
  const parameters *which = self->parameters;
  nbk_tensor host[] = {last_row(self, Q), last_row(self, OUT),
                       floats_on_host(&self->tensors[TABLE].view)};
  const float *q = host[Q].view.data;
  double wanted[WIDTH];
  for (int i = 0; i < WIDTH; ++i) {
    const int pair = i % PAIRS;
    const int axis = which->is_multimodal && pair < AXES * SPATIAL_PAIRS ? pair % AXES : 0;
    const float *angles = (const float *)host[TABLE].view.data +
                          (int64_t)position_of(axis, which->tokens - 1) * HEAD_SIZE;
    const double partner = i % HEAD_SIZE < PAIRS ? -q[i + PAIRS] : q[i - PAIRS];
    wanted[i] = (double)q[i] * angles[pair] + partner * angles[PAIRS + pair];
  }
  // Of the row's norm: rounding to bf16 changes no element by more.
  const bool correct = relative_error(host[OUT].view.data, wanted, WIDTH) <= 0x1p-8;
  for (int i = Q; i <= TABLE; ++i) nbk_tensor_destroy(&host[i]);
  return correct;
}

static bench_job prepare(const bench_case *given) {
  const int64_t tokens = ((const parameters *)given->parameters)->tokens;
  tensor_sets *self = create_sets(given, tokens * WIDTH * 2);
  for (int i = Q; i <= OUT; ++i) add_to_sets(self, i, NBK_BF16, tokens, WIDTH);
  nbk_tensor *table = &self->tensors[TABLE];
  require(
      nbk_tensor_create(table, NBK_F32, self->device, 2, (int64_t[]){TABLE_ROWS, HEAD_SIZE}, NULL));
  require(nbk_fill_uniform(NULL, &table->view, -1, 1, NULL));
  int32_t *positions = allocate((size_t)tokens * AXES * sizeof *positions);
  for (int64_t i = 0; i < AXES * tokens; ++i)
    positions[i] = position_of((int)(i / tokens), i % tokens);
  self->tensors[POSITIONS] = upload_indices(self->device, positions, 2, (int64_t[]){AXES, tokens});
  const int64_t bytes = tokens * (WIDTH + HEAD_SIZE) * 4;
  return (bench_job){self, self->count, bytes, run, is_correct, release_sets, NULL};
}

static const bench_case cases[] = {
    {"rope_apply/bf16/t1", NBK_DEVICE_CUDA, prepare, &(const parameters){false, 1}},
    {"rope_apply/bf16/t2048", NBK_DEVICE_CUDA, prepare, &(const parameters){false, 2048}},
    {"rope_apply/bf16/multimodal/t2048", NBK_DEVICE_CUDA, prepare, &(const parameters){true, 2048}},
    {0},
};
BENCH_CASES(cases)
