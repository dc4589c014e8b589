#include <float.h>
#include <inttypes.h>
#include <string.h>

#include "cpp/kernels/matmul/plan.h"

enum { FIRST_OPTIONS_SIZE = 56, WORKSPACE_ALIGNMENT = 16 };

// The plain views come first in a call's list of operands, and the weights' views after them.
enum { OUT, X, BIAS, UP_BIAS, NORM, RESIDUAL, VIEWS };

static const char *const weight_names[] = {"weight", "options->up"};

typedef struct request {
  nbk_matmul_options options;
  nbk_weight_form forms[2];
  int32_t matrices;
} request;

static bool is_same_scheme(const nbk_weight_form *a, const nbk_weight_form *b) {
  const bool maps_alike = a->tiling.group_slots == 0 ||
                          nbk_group_extent(&a->views, 1) == nbk_group_extent(&b->views, 1);
  return maps_alike && a->home == b->home &&
         memcmp(&a->tiling, &b->tiling, sizeof a->tiling) == 0 &&
         a->views.table.dtype == b->views.table.dtype &&
         a->views.group_index.dtype == b->views.group_index.dtype;
}

static nbk_status check_options(const char *op, const nbk_matmul_options *options) {
  if (options->flags & ~(uint32_t)NBK_MATMUL_CONSTANT_WEIGHTS) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "options->flags is 0x%x, which has unknown bits",
                    options->flags);
  }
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
  NBK_TRY(nbk_read_sized(op, "options", options, FIRST_OPTIONS_SIZE, &self->options,
                         sizeof self->options));
  NBK_TRY(check_options(op, &self->options));
  NBK_TRY(nbk_open_weight(op, weight_names[0], weight, &self->forms[0]));
  const nbk_weight *up = self->options.up;
  self->matrices = up ? 2 : 1;
  if (!up) return NBK_OK;
  NBK_TRY(nbk_open_weight(op, weight_names[1], up, &self->forms[1]));
  if (up->rows != weight->rows || up->columns != weight->columns) {
    return NBK_FAIL(NBK_INVALID, op, "weight has shape %s and options->up %s; they must be equal",
                    nbk_list_text(self->forms[0].views.codes.shape, 2).text,
                    nbk_list_text(self->forms[1].views.codes.shape, 2).text);
  }
  if (is_same_scheme(&self->forms[0], &self->forms[1])) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op,
                  "weight and options->up must have the same formats, parts and groups, and both "
                  "be in place or both be packed with the same options");
}

// Room for x as the kernel needs it, normalised and in the order of the slots.
static nbk_status find_workspace(const char *op, const request *self, int64_t tokens,
                                 uint64_t *bytes) {
  const nbk_tiling *tiling = &self->forms[0].tiling;
  const bool is_needed = self->options.norm || tiling->group_slots > 0;
  const int64_t slots = is_needed ? (int64_t)tiling->steps * tiling->step : 0;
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
  const bool is_for_cpu = self.forms[0].home == NBK_HOME_CPU_BUFFER ||
                          (self.forms[0].home == NBK_HOME_IN_PLACE &&
                           self.forms[0].views.codes.device.kind == NBK_DEVICE_CPU);
  return find_workspace(__func__, &self, is_for_cpu ? 0 : rows, bytes);
}

static nbk_status check_formats(const char *op, const nbk_operand *views,
                                const nbk_tiling *tiling) {
  for (int i = 0; i < VIEWS; ++i) {
    if (!views[i].view) continue;
    const nbk_dtype dtype = views[i].view->dtype;
    if (dtype == NBK_F16 || dtype == NBK_BF16 || (dtype == NBK_F32 && i != X)) continue;
    return NBK_FAIL(NBK_UNSUPPORTED, op, "%s is %s, and must be %s", views[i].name,
                    nbk_dtype_name(dtype), i == X ? "f16 or bf16" : "f16, bf16 or f32");
  }
  if (tiling->codec != NBK_CODEC_PLAIN || tiling->codes == views[X].view->dtype) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op, "x is %s and weight is %s; cast one to the other's format",
                  nbk_dtype_name(views[X].view->dtype), nbk_dtype_name(tiling->codes));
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

// Lists what the call touches, `out` first and the residual, if there is one, last.
static int list_operands(const request *self, const nbk_operand *views, nbk_operand *operands) {
  int count = 0;
  for (int i = 0; i < RESIDUAL; ++i) {
    if (views[i].view || i <= X) operands[count++] = views[i];
  }
  for (int i = 0; i < self->matrices; ++i)
    count += nbk_list_weight(&self->forms[i], weight_names[i], operands + count);
  if (views[RESIDUAL].view) operands[count++] = views[RESIDUAL];
  return count;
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
  nbk_operand operands[VIEWS + 2 * NBK_PARTS];
  const int count = list_operands(&self, views, operands);
  nbk_site site;
  NBK_TRY(nbk_find_site(op, exec, operands, count, &site));
  NBK_TRY(check_formats(op, views, &self.forms[0].tiling));
  NBK_TRY(check_shapes(op, views, weight));
  const bool accumulates = known->residual && nbk_views_coincide(out, known->residual);
  NBK_TRY(nbk_check_output(op, operands, count - accumulates));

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
                          .tiling = self.forms[0].tiling,
                          .constant_weights = known->flags & NBK_MATMUL_CONSTANT_WEIGHTS};
  for (int i = 0; i < self.matrices; ++i)
    NBK_TRY(nbk_find_matrix(&site, weight_names[i], &self.forms[i], &plan.matrix[i]));
  if (nbk_view_count(out) == 0) return NBK_OK;
  if (!site.on_gpu) return nbk_matmul_cpu(op, &plan);
  uint64_t workspace;
  NBK_TRY(find_workspace(op, &self, plan.tokens, &workspace));
  NBK_TRY(nbk_check_workspace(&site, workspace, operands, count));
  if (plan.matrices > 1) NBK_TRY(nbk_find_faults(&site, &plan.faults));
  return nbk_matmul_cuda(&plan, &site);
}
