#include <float.h>
#include <inttypes.h>
#include <nibkern/kernels/matmul/matmul.h>
#include <string.h>

#include "cpp/kernels/matmul/plan.h"

enum { FIRST_OPTIONS_SIZE = 56, WORKSPACE_ALIGNMENT = 16 };

// The plain views, in the order in which they are checked.
enum { OUT, X, BIAS, UP_BIAS, NORM, RESIDUAL, VIEWS };

static const char *const weight_names[] = {"weight", "options->up"};

typedef struct request {
  nbk_matmul_options options;
  nbk_weight_desc descs[2];
  int32_t matrices;
} request;

static bool is_same_scheme(const nbk_weight_desc *a, const nbk_weight_desc *b) {
  const bool maps_alike = a->layout.group_slots == 0 ||
                          nbk_group_extent(&a->views, 1) == nbk_group_extent(&b->views, 1);
  return maps_alike && a->home == b->home &&
         memcmp(&a->layout, &b->layout, sizeof a->layout) == 0 &&
         a->views.table.dtype == b->views.table.dtype &&
         a->views.group_index.dtype == b->views.group_index.dtype;
}

static nbk_status check_options(const char *op, const nbk_matmul_options *options) {
  if (options->activation < NBK_ACTIVATION_NONE || options->activation > NBK_ACTIVATION_GELU_TANH) {
    return NBK_FAIL(NBK_INVALID, op, "options->activation is %d, which is no activation",
                    options->activation);
  }
  if (!(options->epsilon >= 0 && options->epsilon <= (options->norm ? FLT_MAX : 0))) {
    return NBK_FAIL(NBK_INVALID, op,
                    "options->epsilon is %g; it must be finite and not negative, and 0 without "
                    "options->norm",
                    (double)options->epsilon);
  }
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
  return find_workspace(__func__, &self, is_for_cpu ? 0 : rows, bytes);
}

static nbk_status add_operands(nbk_operands *operands, const request *self,
                               const nbk_operand *views) {
  for (int i = 0; i < VIEWS; ++i) {
    const nbk_role role = {.name = views[i].name,
                           .holds = i == X ? NBK_HOLDS_HALVES : NBK_HOLDS_FLOATS,
                           .rank = -1,
                           .is_written = i == OUT};
    if (views[i].view || i <= X) NBK_TRY(nbk_add_operand(operands, views[i].view, role));
  }
  for (int i = 0; i < self->matrices; ++i)
    NBK_TRY(nbk_add_weight(operands, weight_names[i], &self->descs[i]));
  const nbk_weight_layout *layout = &self->descs[0].layout;
  if (layout->codec != NBK_CODEC_PLAIN || layout->codes == views[X].view->dtype) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, operands->op,
                  "x is %s and weight is %s; cast one to the other's format",
                  nbk_dtype_name(views[X].view->dtype), nbk_dtype_name(layout->codes));
}

static nbk_status check_shapes(const char *op, const nbk_operand *views, const nbk_weight *weight) {
  const nbk_view *x = views[X].view;
  if (x->rank != 1 && x->rank != 2) {
    return NBK_FAIL(NBK_INVALID, op, "x has shape %s, and must be [M, K] or [K]; reshape it",
                    nbk_list_text(x->shape, x->rank).text);
  }
  for (int i = 0; i < VIEWS; ++i) {
    const nbk_view *view = views[i].view;
    const int32_t rank = i == OUT || i == X || i == RESIDUAL ? x->rank : 1;
    int64_t shape[2] = {x->shape[0], 0};
    shape[rank - 1] = i == X || i == NORM ? weight->columns : weight->rows;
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

nbk_status nbk_matmul(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                      const nbk_weight *weight, const nbk_matmul_options *options) {
  const char *op = __func__;
  request self;
  NBK_TRY(read_request(op, weight, options, &self));
  const nbk_matmul_options *known = &self.options;
  const nbk_operand views[VIEWS] = {{"out", out},
                                    {"x", x},
                                    {"options->bias", known->bias},
                                    {"options->up_bias", known->up_bias},
                                    {"options->norm", known->norm},
                                    {"options->residual", known->residual}};
  nbk_operands operands = {.op = op, .needs_disjoint_ranges = true};
  NBK_TRY(add_operands(&operands, &self, views));
  NBK_TRY(check_shapes(op, views, weight));
  nbk_allow_in_place(&operands, "out", "options->residual");
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));

  nbk_matmul_plan plan = {.tokens = x->rank == 2 ? x->shape[0] : 1,
                          .rows = (int32_t)weight->rows,
                          .columns = (int32_t)weight->columns,
                          .out = nbk_rows_of(out),
                          .x = nbk_rows_of(x),
                          .residual = nbk_rows_of(known->residual),
                          .norm = nbk_rows_of(known->norm),
                          .epsilon = known->epsilon,
                          .activation = known->activation,
                          .matrices = self.matrices,
                          .bias = {nbk_rows_of(known->bias), nbk_rows_of(known->up_bias)},
                          .layout = self.descs[0].layout,
                          .constant_weights = known->flags & NBK_MATMUL_CONSTANT_WEIGHTS};
  for (int i = 0; i < self.matrices; ++i)
    NBK_TRY(nbk_find_matrix(&context, weight_names[i], &self.descs[i], &plan.matrix[i]));
  if (nbk_view_count(out) == 0) return NBK_OK;
  if (!context.on_gpu) return nbk_matmul_cpu(op, &plan);
  uint64_t workspace;
  NBK_TRY(find_workspace(op, &self, plan.tokens, &workspace));
  NBK_TRY(nbk_check_workspace(&operands, &context, workspace));
  if (plan.matrices > 1) NBK_TRY(nbk_find_faults(&context, &plan.faults));
  return nbk_matmul_cuda(&plan, &context);
}
