// Takes the tokens a chunk at a time. Its (token, choice) pairs are sorted by expert, each expert
// is two of the CPU's matmuls over its rows of x, and then each token adds up its results. The
// matmul gives a row the same bits in any batch, so this does too.
#include "cpp/kernels/moe/cpu/experts.h"

#include <inttypes.h>
#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/kernels/common/cpu/chunks.h"
#include "cpp/kernels/common/cpu/codes.h"
#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/common/math/activation.h"
#include "cpp/kernels/common/math/row_floats.h"
#include "cpp/kernels/matmul/plan.h"

// The pairs of a chunk, and the most of them that go to one matmul.
enum { PAIRS = 2048, BATCH = 64, LINE = 64 };

typedef struct mixture {
  const nbk_moe_plan *plan;
  const nbk_stack_desc *up;
  const nbk_stack_desc *down;
  const nbk_launch_context *context;
  int32_t each;  // The pairs of a token: its choices, then the shared experts.
  // In the workspace: a batch's rows of x and of h, and the chunk's y in sorted order.
  nbk_rows x;
  nbk_rows h;
  nbk_rows y;
} mixture;

typedef struct chunk {
  int64_t first_token;
  int32_t tokens;
  int16_t starts[NBK_MOST_EXPERTS + 1];  // Of each expert's run in sorted order.
  int16_t token_at[PAIRS];
  int16_t place_of[PAIRS];  // By pair. Negative if it is skipped.
} chunk;

typedef struct workspace_sizes {
  int64_t x;
  int64_t h;
  int64_t y;
} workspace_sizes;

static workspace_sizes find_sizes(const nbk_moe_plan *plan, const nbk_stack_desc *up,
                                  const nbk_stack_desc *down) {
  const int64_t pairs =
      nbk_min(nbk_min(plan->tokens, PAIRS) * (plan->choices + plan->shared), PAIRS);
  const int64_t batch = nbk_min(pairs, BATCH);
  return (workspace_sizes){nbk_round_up(batch * nbk_stack_columns(up) * 2, LINE),
                           nbk_round_up(batch * nbk_stack_rows(up) * 2, LINE),
                           pairs * nbk_stack_rows(down) * 4};
}

uint64_t nbk_moe_cpu_workspace_bytes(const nbk_moe_plan *plan, const nbk_stack_desc *up,
                                     const nbk_stack_desc *down) {
  const workspace_sizes sizes = find_sizes(plan, up, down);
  return sizes.y == 0 ? 0 : (uint64_t)(sizes.x + sizes.h + sizes.y + LINE);
}

static nbk_rows dense_rows(uint8_t *data, nbk_dtype dtype, int64_t columns) {
  const int64_t size = nbk_dtype_bits(dtype) / 8;
  return (nbk_rows){data, columns * size, size, dtype, false};
}

static void take_workspace(mixture *self) {
  const workspace_sizes sizes = find_sizes(self->plan, self->up, self->down);
  uint8_t *data = self->context->workspace;
  data += -(uintptr_t)data % LINE;
  self->x = dense_rows(data, self->plan->x.dtype, nbk_stack_columns(self->up));
  self->h = dense_rows(data + sizes.x, self->plan->x.dtype, nbk_stack_rows(self->up));
  self->y = dense_rows(data + sizes.x + sizes.h, NBK_F32, nbk_stack_rows(self->down));
}

static int64_t id_of(const nbk_moe_plan *plan, int64_t token, int32_t choice) {
  const uint8_t *at = nbk_address_in(&plan->ids, token, choice);
  return plan->ids.dtype == NBK_I32 ? (int32_t)nbk_read_element(at, 0, 32)
                                    : (int64_t)nbk_read_element(at, 0, 64);
}

static int32_t expert_of(const nbk_moe_plan *plan, int64_t token, int32_t choice) {
  return nbk_expert_of(plan, choice, choice < plan->choices ? id_of(plan, token, choice) : 0);
}

static float weight_of(const nbk_moe_plan *plan, int64_t token, int32_t choice) {
  if (choice < plan->choices) return nbk_float_in(&plan->weights, token, choice);
  if (!plan->shared_gate.data) return 1;
  return nbk_activate(NBK_ACTIVATION_SIGMOID, nbk_float_in(&plan->shared_gate, 0, token));
}

// Both are packed vectors of 32-bit elements, or absent.
static bool are_equal(const nbk_view *a, const nbk_view *b) {
  return !a->dtype || memcmp(a->data, b->data, (size_t)a->shape[0] * 4) == 0;
}

bool nbk_can_experts_differ(const nbk_stack_desc *stack) {
  return stack->like.views.table.dtype || stack->like.views.group_index.dtype;
}

static nbk_status check_expert(const char *op, const char *name, const nbk_stack_desc *stack,
                               int32_t expert) {
  if (!nbk_can_experts_differ(stack)) return NBK_OK;
  const nbk_quantized first = nbk_cpu_matrix_of(stack, 0, 0).views;
  const nbk_quantized gate = nbk_cpu_matrix_of(stack, expert, 0).views;
  const nbk_quantized up = nbk_cpu_matrix_of(stack, expert, stack->matrices - 1).views;
  if (!are_equal(&first.table, &gate.table) || !are_equal(&first.table, &up.table)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "a table of expert %d of %s differs from the stack's first; all must be equal",
                    expert, name);
  }
  if (are_equal(&gate.group_index, &up.group_index)) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op,
                  "the gate and up of expert %d have different group indices; they must be equal",
                  expert);
}

nbk_status nbk_moe_cpu_check(const nbk_moe_plan *plan, const nbk_stack_desc *up,
                             const nbk_stack_desc *down, const nbk_launch_context *context) {
  const char *op = context->queue.op;
  bool is_checked[NBK_MOST_EXPERTS] = {false};
  bool has_bad_id = false;
  for (int64_t token = 0; token < plan->tokens; ++token) {
    for (int32_t choice = 0; choice < plan->choices + plan->shared; ++choice) {
      const int32_t expert = expert_of(plan, token, choice);
      if (expert == NBK_BAD_ID && !plan->faults.word) {
        return NBK_FAIL(NBK_INVALID, op,
                        "ids[%" PRId64 ", %d] is %" PRId64 ", and there are %d experts", token,
                        choice, id_of(plan, token, choice), plan->all_experts);
      }
      has_bad_id |= expert == NBK_BAD_ID;
      if (expert < 0 || is_checked[expert]) continue;
      is_checked[expert] = true;
      NBK_TRY(check_expert(op, "up", up, expert));
      NBK_TRY(check_expert(op, "down", down, expert));
    }
  }
  if (has_bad_id) nbk_report_fault(plan->faults, NBK_BAD_EXPERT);
  return NBK_OK;
}

// A counting sort. `starts` is zeroed.
static void sort_pairs(const mixture *self, chunk *own) {
  const int32_t pairs = own->tokens * self->each;
  for (int32_t pair = 0; pair < pairs; ++pair) {
    const int32_t expert =
        expert_of(self->plan, own->first_token + pair / self->each, pair % self->each);
    own->place_of[pair] = (int16_t)expert;
    if (expert >= 0) ++own->starts[expert];
  }
  for (int32_t i = 1; i <= self->up->experts; ++i)
    own->starts[i] = (int16_t)(own->starts[i] + own->starts[i - 1]);
  // Filling each run from its end leaves its start behind.
  for (int32_t pair = pairs - 1; pair >= 0; --pair) {
    const int16_t expert = own->place_of[pair];
    if (expert < 0) continue;
    own->place_of[pair] = --own->starts[expert];
    own->token_at[own->place_of[pair]] = (int16_t)(pair / self->each);
  }
}

static nbk_rows from_row(nbk_rows rows, int64_t first) {
  if (rows.data) rows.data += first * rows.row_bytes;
  return rows;
}

// Completes `matmul` with one expert of a stack, and runs it. Its biases are those of all experts.
static nbk_status multiply(const mixture *self, const nbk_stack_desc *stack, int32_t expert,
                           nbk_matmul_plan *matmul) {
  matmul->rows = matmul->weight_rows = nbk_stack_rows(stack);
  matmul->columns = nbk_stack_columns(stack);
  matmul->matrices = stack->matrices;
  matmul->layout = stack->like.layout;
  matmul->batch = 1;
  for (int32_t i = 0; i < stack->matrices; ++i) {
    const nbk_weight_desc matrix = nbk_cpu_matrix_of(stack, expert, i);
    NBK_TRY(nbk_find_matrix(self->context, "a stack", &matrix, &matmul->matrix[i]));
    matmul->bias[i] = from_row(matmul->bias[i], expert);
  }
  return nbk_matmul_cpu(self->context->queue.op, matmul);
}

static void gather_x(const mixture *self, int64_t row, int64_t token) {
  const nbk_rows *x = &self->plan->x;
  const int64_t columns = nbk_stack_columns(self->up);
  uint8_t *to = nbk_address_in(&self->x, row, 0);
  const nbk_strip strip = {0, x->column_bytes / 2, columns, 16};
  nbk_cpu_write_codes(to, (nbk_strip){0, 1, columns, 16},
                      nbk_cpu_read_codes(nbk_address_in(x, token, 0), strip, to));
}

// For `count` places of an expert's run.
static nbk_status find_y(const mixture *self, const chunk *own, int32_t expert, int32_t first,
                         int64_t count) {
  const nbk_moe_plan *plan = self->plan;
  for (int32_t i = 0; i < count; ++i)
    gather_x(self, i, own->first_token + own->token_at[first + i]);
  nbk_matmul_plan up = {.tokens = count,
                        .out = self->h,
                        .x = self->x,
                        .norm = plan->norm,
                        .epsilon = plan->epsilon,
                        .activation = plan->activation,
                        .limit = plan->limit,
                        .bias = {plan->gate_bias}};
  up.bias[self->up->matrices - 1] = plan->up_bias;
  NBK_TRY(multiply(self, self->up, expert, &up));
  nbk_matmul_plan down = {.tokens = count,
                          .out = from_row(self->y, first),
                          .x = self->h,
                          .limit = INFINITY,
                          .bias = {plan->down_bias}};
  return multiply(self, self->down, expert, &down);
}

static void add_up(const mixture *self, int64_t token, const int16_t *places) {
  const nbk_moe_plan *plan = self->plan;
  const int64_t columns = nbk_stack_rows(self->down);
  for (int64_t first = 0; first < columns; first += NBK_CHUNK) {
    const int64_t count = nbk_min(columns - first, NBK_CHUNK);
    float sums[NBK_CHUNK] = {0};
    for (int32_t choice = 0; choice < self->each; ++choice) {
      if (places[choice] < 0) continue;
      const float weight = weight_of(plan, token, choice);
      const float *y = (const void *)nbk_address_in(&self->y, places[choice], first);
      for (int64_t i = 0; i < count; ++i) sums[i] += weight * y[i];
    }
    for (int64_t i = 0; i < count; ++i) {
      if (plan->residual.data) sums[i] += nbk_float_in(&plan->residual, token, first + i);
      nbk_set_float_in(&plan->out, token, first + i, sums[i], NBK_OVERFLOW_DEFAULT);
    }
  }
}

// It reads all of its rows of x before it writes any of `out`, which may be x.
static nbk_status run_chunk(const mixture *self, int64_t first_token, int64_t tokens) {
  chunk own = {.first_token = first_token, .tokens = (int32_t)tokens};
  sort_pairs(self, &own);
  for (int32_t expert = 0; expert < self->up->experts; ++expert) {
    const int32_t end = own.starts[expert + 1];
    for (int32_t first = own.starts[expert]; first < end; first += BATCH)
      NBK_TRY(find_y(self, &own, expert, first, nbk_min(end - first, BATCH)));
  }
  for (int64_t i = 0; i < tokens; ++i) add_up(self, first_token + i, own.place_of + i * self->each);
  return NBK_OK;
}

nbk_status nbk_moe_cpu(const nbk_moe_plan *plan, const nbk_stack_desc *up,
                       const nbk_stack_desc *down, const nbk_launch_context *context) {
  mixture self = {.plan = plan,
                  .up = up,
                  .down = down,
                  .context = context,
                  .each = plan->choices + plan->shared};
  NBK_TRY(nbk_moe_cpu_check(plan, up, down, context));
  if (self.each > 0) take_workspace(&self);
  const int64_t most = PAIRS / nbk_max(self.each, 1);
  const fenv_t callers = nbk_enter_default_mode();
  nbk_status status = NBK_OK;
  for (int64_t first = 0; status == NBK_OK && first < plan->tokens; first += most)
    status = run_chunk(&self, first, nbk_min(plan->tokens - first, most));
  fesetenv(&callers);
  return status;
}
