#include <float.h>
#include <inttypes.h>
#include <nibkern/kernels/matmul/matmul.h>
#include <string.h>

#include "cpp/kernels/common/host/activation_check.h"
#include "cpp/kernels/matmul/fp8_schemes.h"
#include "cpp/kernels/matmul/plan.h"
#include "cpp/kernels/matmul/tiled/config.h"

enum { FIRST_OPTIONS_SIZE = 56, WORKSPACE_ALIGNMENT = 16 };

// The plain views, in the order in which they are checked.
enum { OUT, X, BIAS, UP_BIAS, NORM, RESIDUAL, VIEWS };

static const char *const weight_names[] = {"weight", "options->up"};

typedef struct request {
  nbk_matmul_options options;
  nbk_weight_desc descs[2];
  int32_t matrices;
  const nbk_view *x_scales;  // NULL unless x is fp8.
  int32_t x_group;
} request;

static bool is_same_scheme(const nbk_weight_desc *a, const nbk_weight_desc *b) {
  const bool maps_alike = a->layout.group_slots == 0 ||
                          nbk_group_extent(&a->views, 1) == nbk_group_extent(&b->views, 1);
  return maps_alike && a->home == b->home &&
         memcmp(&a->layout, &b->layout, sizeof a->layout) == 0 &&
         a->views.table.dtype == b->views.table.dtype &&
         a->views.group_index.dtype == b->views.group_index.dtype;
}

nbk_status nbk_check_fused_epsilon(const char *op, float epsilon, bool has_norm) {
  if (epsilon >= 0 && epsilon <= (has_norm ? FLT_MAX : 0)) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op,
                  "options->epsilon is %g; it must be finite and not negative, and 0 without "
                  "options->norm",
                  (double)epsilon);
}

nbk_status nbk_check_x_format(const char *op, nbk_dtype x, const char *name, nbk_dtype codes) {
  if (nbk_dtype_bits(codes) != 16 || codes == x) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op, "x is %s and %s is %s; cast one to the other's format",
                  nbk_dtype_name(x), name, nbk_dtype_name(codes));
}

static nbk_status check_options(const char *op, nbk_matmul_options *options) {
  NBK_TRY(nbk_check_activation(op, "options->activation", options->activation, options->up,
                               &options->limit));
  if (options->reserved) return NBK_FAIL(NBK_INVALID, op, "options->reserved must be 0");
  NBK_TRY(nbk_check_fused_epsilon(op, options->epsilon, options->norm));
  if (options->up_bias && !options->up)
    return NBK_FAIL(NBK_INVALID, op, "there is an options->up_bias, but no options->up");
  return NBK_OK;
}

static nbk_status read_request(const char *op, const nbk_weight *weight,
                               const nbk_matmul_options *options, request *self) {
  NBK_TRY(nbk_read_flagged(op, "options", options, FIRST_OPTIONS_SIZE, &self->options,
                           sizeof self->options, NBK_MATMUL_CONSTANT_WEIGHTS));
  NBK_TRY(check_options(op, &self->options));
  NBK_TRY(nbk_open_weight(op, weight_names[0], weight, &self->descs[0]));
  const nbk_weight *up = self->options.up;
  self->matrices = up ? 2 : 1;
  self->x_scales = NULL;
  self->x_group = 0;
  if (!up) return NBK_OK;
  NBK_TRY(nbk_open_weight(op, weight_names[1], up, &self->descs[1]));
  if (up->rows != weight->rows || up->columns != weight->columns) {
    return NBK_FAIL(NBK_INVALID, op, "weight has shape %s and options->up %s; they must be equal",
                    nbk_list_text(self->descs[0].views.codes.shape, 2).text,
                    nbk_list_text(self->descs[1].views.codes.shape, 2).text);
  }
  if (is_same_scheme(&self->descs[0], &self->descs[1])) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op,
                  "weight and options->up must have the same formats, parts and groups, and both "
                  "be in place or both be packed with the same options");
}

// Room for x as the kernel needs it, normalised and in the order of the slots.
static nbk_status find_workspace(const char *op, const request *self, int64_t tokens,
                                 uint64_t *bytes) {
  const nbk_weight_layout *layout = &self->descs[0].layout;
  const bool is_needed = self->options.norm || layout->group_slots > 0;
  const int64_t slots = is_needed ? (int64_t)layout->k_tiles * layout->tile_k : 0;
  if (slots > 0 && tokens > NBK_MAX_ELEMENTS / slots) {
    return NBK_FAIL(NBK_TOO_LARGE, op, "%" PRId64 " rows of x are more than 2^56 elements", tokens);
  }
  *bytes = tokens * slots == 0 ? 0 : (uint64_t)(tokens * slots) * 2 + WORKSPACE_ALIGNMENT;
  return NBK_OK;
}

nbk_status nbk_matmul_workspace(uint64_t *bytes, int64_t rows, const nbk_weight *weight,
                                const nbk_matmul_options *options) {
  NBK_REQUIRE_POINTER(__func__, bytes);
  request self;
  NBK_TRY(read_request(__func__, weight, options, &self));
  if (rows < 0) return NBK_FAIL(NBK_INVALID, __func__, "rows is %" PRId64 ", below 0", rows);
  const bool is_for_cpu = self.descs[0].home == NBK_HOME_CPU_BUFFER ||
                          (self.descs[0].home == NBK_HOME_IN_PLACE &&
                           self.descs[0].views.codes.device.kind == NBK_DEVICE_CPU);
  if (is_for_cpu) rows = 0;
  NBK_TRY(find_workspace(__func__, &self, rows, bytes));
  const int64_t spare = nbk_useful_spare_bytes(&self.descs[0].layout, self.matrices, rows);
  if (spare > 0) *bytes += (uint64_t)spare + WORKSPACE_ALIGNMENT;
  return NBK_OK;
}

// The call does not need this part, so it may be short, and is left alone if it holds an operand.
static void take_spare(const nbk_operands *operands, const nbk_launch_context *context,
                       uint64_t needed, nbk_matmul_plan *plan) {
  const uint64_t start = needed + -((uintptr_t)context->workspace + needed) % WORKSPACE_ALIGNMENT;
  const int64_t useful = nbk_useful_spare_bytes(&plan->layout, plan->matrices, plan->tokens);
  if (useful == 0 || context->workspace_bytes <= start) return;
  uint8_t *spare = (uint8_t *)context->workspace + start;
  const uint64_t bytes = nbk_min(context->workspace_bytes - start, (uint64_t)useful);
  if (nbk_operand_in(operands, spare, bytes)) return;
  plan->spare = spare;
  plan->spare_bytes = (int64_t)bytes;
}

// An fp8 x is already listed.
static nbk_status add_operands(nbk_operands *operands, const request *self,
                               const nbk_operand *views) {
  for (int i = 0; i < VIEWS; ++i) {
    const nbk_role role = {.name = views[i].name,
                           .holds = i == X ? NBK_HOLDS_HALVES : NBK_HOLDS_FLOATS,
                           .rank = -1,
                           .is_written = i == OUT};
    if (i == X && self->x_scales) continue;
    if (views[i].view || i <= X) NBK_TRY(nbk_add_operand(operands, views[i].view, role));
  }
  for (int i = 0; i < self->matrices; ++i)
    NBK_TRY(nbk_add_weight(operands, weight_names[i], &self->descs[i]));
  return nbk_check_x_format(operands->op, views[X].view->dtype, weight_names[0],
                            self->descs[0].layout.codes);
}

// Finds N, which in a batch is one matrix's share of the weight's rows.
static nbk_status find_rows(const char *op, const nbk_view *out, const nbk_view *x,
                            const nbk_weight *weight, int64_t *rows) {
  *rows = weight->rows;
  if (x->rank < 1 || x->rank > 3) {
    return NBK_FAIL(NBK_INVALID, op,
                    "x has shape %s, and must be [M, K], [K] or [B, M, K]; reshape it",
                    nbk_list_text(x->shape, x->rank).text);
  }
  if (x->rank < 3) return NBK_OK;
  if (out->rank != 3) {
    return NBK_FAIL(NBK_INVALID, op,
                    "x has shape %s, which is a batch, and out %s; reshape one of them",
                    nbk_list_text(x->shape, 3).text, nbk_list_text(out->shape, out->rank).text);
  }
  const int64_t batch = x->shape[0];
  *rows = out->shape[2];
  if (batch > 0 && (weight->rows % batch != 0 || weight->rows / batch != *rows)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "x has shape %s and out %s, so the weight must have a matrix of %" PRId64
                    " rows for each of the %" PRId64 ", and has %" PRId64
                    " rows in all; to use one matrix for all of x, reshape it to [M, K]",
                    nbk_list_text(x->shape, 3).text, nbk_list_text(out->shape, 3).text, *rows,
                    batch, weight->rows);
  }
  if (batch <= 1 || *rows % NBK_TILE == 0) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op,
                  "each matrix of the batch has %" PRId64 " rows, which must be a multiple of 16",
                  *rows);
}

static nbk_status check_shapes(const char *op, const nbk_operand *views, const nbk_weight *weight,
                               int64_t rows) {
  const nbk_view *x = views[X].view;
  for (int i = 0; i < VIEWS; ++i) {
    const nbk_view *view = views[i].view;
    const int32_t rank = i == OUT || i == X || i == RESIDUAL ? x->rank : 1;
    int64_t shape[3] = {x->shape[0], x->shape[1], 0};
    shape[rank - 1] = i == X || i == NORM         ? weight->columns
                      : i == BIAS || i == UP_BIAS ? weight->rows
                                                  : rows;
    if (!view ||
        (view->rank == rank && memcmp(view->shape, shape, (size_t)rank * sizeof *shape) == 0))
      continue;
    return NBK_FAIL(NBK_INVALID, op,
                    "%s has shape %s, and must have %s, for a weight of [%" PRId64 ", %" PRId64 "]",
                    views[i].name, nbk_list_text(view->shape, view->rank).text,
                    nbk_list_text(shape, rank).text, weight->rows, weight->columns);
  }
  return NBK_OK;
}

// The first entry of a batch, and the step to the next, less `columns` elements.
static nbk_rows first_entry(const nbk_view *view, int64_t columns, int64_t *step) {
  if (!view || view->rank < 3 || nbk_view_count(view) == 0) return nbk_rows_of(view);
  nbk_view first = *view;
  first.rank = 2;
  memcpy(first.shape, view->shape + 1, 2 * sizeof *first.shape);
  memcpy(first.strides, view->strides + 1, 2 * sizeof *first.strides);
  nbk_rows rows = nbk_rows_of(&first);
  if (view->shape[0] == 1) return rows;
  *step = view->strides[0] * (nbk_dtype_bits(view->dtype) / 8) - columns * rows.column_bytes;
  rows.has_packets &= *step % 16 == 0;
  return rows;
}

static nbk_status multiply(nbk_operands *operands, const nbk_exec *exec, const nbk_view *out,
                           const nbk_view *x, const nbk_weight *weight, const request *self) {
  const char *op = operands->op;
  const nbk_matmul_options *known = &self->options;
  const nbk_operand views[VIEWS] = {{"out", out},
                                    {"x", x},
                                    {"options->bias", known->bias},
                                    {"options->up_bias", known->up_bias},
                                    {"options->norm", known->norm},
                                    {"options->residual", known->residual}};
  NBK_TRY(add_operands(operands, self, views));
  int64_t rows;
  NBK_TRY(find_rows(op, out, x, weight, &rows));
  NBK_TRY(check_shapes(op, views, weight, rows));
  nbk_allow_in_place(operands, "out", "options->residual");
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(operands, exec, &context));

  nbk_matmul_plan plan = {.tokens = x->rank > 1 ? x->shape[x->rank - 2] : 1,
                          .rows = (int32_t)rows,
                          .columns = (int32_t)weight->columns,
                          .norm = nbk_rows_of(known->norm),
                          .epsilon = known->epsilon,
                          .activation = known->activation,
                          .limit = known->limit,
                          .matrices = self->matrices,
                          .bias = {nbk_rows_of(known->bias), nbk_rows_of(known->up_bias)},
                          .layout = self->descs[0].layout,
                          .constant_weights = known->flags & NBK_MATMUL_CONSTANT_WEIGHTS,
                          .x_scales = nbk_rows_of(self->x_scales),
                          .x_group = self->x_group,
                          .batch = x->rank == 3 ? (int32_t)x->shape[0] : 1,
                          .weight_rows = (int32_t)weight->rows};
  plan.x = first_entry(x, 0, &plan.steps.x);
  plan.out = first_entry(out, rows, &plan.steps.out);
  plan.residual = first_entry(known->residual, rows, &plan.steps.residual);
  for (int i = 0; i < self->matrices; ++i)
    NBK_TRY(nbk_find_matrix(&context, weight_names[i], &self->descs[i], &plan.matrix[i]));
  if (nbk_view_count(out) == 0) return NBK_OK;
  if (!context.on_gpu) return nbk_matmul_cpu(op, &plan);
  uint64_t workspace;
  NBK_TRY(find_workspace(op, self, plan.tokens, &workspace));
  NBK_TRY(nbk_check_workspace(operands, &context, workspace));
  take_spare(operands, &context, workspace, &plan);
  if (plan.matrices > 1) NBK_TRY(nbk_find_faults(&context, &plan.faults));
  return nbk_matmul_cuda(&plan, &context);
}

nbk_status nbk_matmul(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                      const nbk_weight *weight, const nbk_matmul_options *options) {
  request self;
  NBK_TRY(read_request(__func__, weight, options, &self));
  nbk_operands operands = {.op = __func__, .needs_disjoint_ranges = true};
  return multiply(&operands, exec, out, x, weight, &self);
}

nbk_status nbk_matmul_quantized(const nbk_exec *exec, const nbk_view *out, const nbk_quantized *x,
                                const nbk_weight *weight, const nbk_matmul_options *options) {
  request self;
  NBK_TRY(read_request(__func__, weight, options, &self));
  if (self.options.norm)
    return NBK_FAIL(NBK_UNSUPPORTED, __func__,
                    "options->norm cannot follow quantizing; normalise x first");
  nbk_quantized_parts parts;
  NBK_TRY(nbk_read_quantized(__func__, "x", x, &parts));
  nbk_operands operands = {.op = __func__, .needs_disjoint_ranges = true};
  NBK_TRY(nbk_add_fp8_x(&operands, &parts, &self.x_group));
  NBK_TRY(nbk_check_fp8_weight(__func__, &self.descs[0]));
  self.x_scales = &parts.known.scales;
  return multiply(&operands, exec, out, &parts.known.codes, weight, &self);
}
