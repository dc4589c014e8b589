#include <inttypes.h>
#include <nibkern/kernels/attention/kv_cache/copy_pages/copy_pages.h>

#include "cpp/kernels/attention/kv_cache/copy_pages/plan.h"

enum { FIRST_OPTIONS_SIZE = 8 };

static nbk_status check_alike(const char *op, const nbk_cache_layout *out,
                              const nbk_cache_layout *in) {
  if (!out->hadamard != !in->hadamard) {
    return NBK_FAIL(NBK_INVALID, op, "only %s has NBK_CACHE_HADAMARD; both or neither must",
                    out->hadamard ? "out" : "in");
  }
  const int64_t tails[] = {out->head_size - out->data_size, in->head_size - in->data_size};
  if (tails[0] != tails[1]) {
    return NBK_FAIL(NBK_INVALID, op,
                    "a tail has %" PRId64 " elements in out and %" PRId64
                    " in in; they must be equal",
                    tails[0], tails[1]);
  }
  const int64_t pages[2][4] = {{out->page_size, out->heads, out->head_size, out->group},
                               {in->page_size, in->heads, in->head_size, in->group}};
  for (int i = 0; i < 4; ++i) {
    if (pages[0][i] == pages[1][i]) continue;
    return NBK_FAIL(
        NBK_INVALID, op,
        "page size, heads, head size and group are %s in out and %s in in; they must be equal",
        nbk_list_text(pages[0], 4).text, nbk_list_text(pages[1], 4).text);
  }
  if (out->data.part.format.dtype != in->data.part.format.dtype) {
    return NBK_FAIL(
        NBK_INVALID, op, "out->data is %s and in->data is %s; they must have one format",
        nbk_dtype_name(out->data.part.format.dtype), nbk_dtype_name(in->data.part.format.dtype));
  }
  if (out->is_per_token == in->is_per_token &&
      (!out->is_per_token || out->scales.part.format.dtype == in->scales.part.format.dtype) &&
      out->zero_points.part.format.dtype == in->zero_points.part.format.dtype) {
    return NBK_OK;
  }
  return NBK_FAIL(NBK_INVALID, op,
                  "out and in must have the same kind and formats of scales and zero points");
}

static nbk_page_bytes bytes_of(const nbk_strided *array) {
  const nbk_part *part = &array->part;
  const int64_t bits = part->format.bits;
  return (nbk_page_bytes){part->data ? part->data + part->start * bits / 8 : NULL,
                          {array->steps[0] * bits / 8, array->steps[1] * bits / 8,
                           array->steps[2] * bits / 8, part->step * bits / 8}};
}

// Each head has `count` elements.
static void add_part(nbk_copy_pages_plan *plan, const nbk_strided *out, const nbk_strided *in,
                     int64_t count) {
  const int64_t runs = out->part.step == 1 && in->part.step == 1 ? 1 : count;
  const int64_t bits = out->part.format.bits;
  // A cache with no pages has no steps, and 4-bit data then has no whole byte to a run.
  const int64_t width = (count / runs * bits + 7) / 8;
  plan->parts[plan->part_count++] = (nbk_page_part){bytes_of(out), bytes_of(in), runs, width};
}

static nbk_status check_pages(const char *op, const nbk_copy_pages_plan *plan) {
  for (int64_t copy = 0; copy < plan->copies; ++copy) {
    int64_t out;
    int64_t in;
    if (nbk_find_pages(plan, copy, &out, &in) == NBK_COPY_PAGE || out < 0 || in < 0) continue;
    return out >= plan->out_limit
               ? nbk_refuse_index(op, "out_pages", &plan->out_pages, copy, plan->out_limit, "pages")
               : nbk_refuse_index(op, "in_pages", &plan->in_pages, copy, plan->in_limit, "pages");
  }
  return NBK_OK;
}

nbk_status nbk_cache_copy_pages(const nbk_exec *exec, const nbk_cache *out, const nbk_cache *in,
                                const nbk_view *out_pages, const nbk_view *in_pages,
                                const nbk_cache_copy_pages_options *options) {
  nbk_cache_copy_pages_options known_options;
  NBK_TRY(nbk_read_flagged(__func__, "options", options, FIRST_OPTIONS_SIZE, &known_options,
                           sizeof known_options, 0));
  nbk_operands operands = {.op = __func__};
  nbk_cache known_out;
  nbk_cache known_in;
  nbk_cache_layout to;
  nbk_cache_layout from;
  NBK_TRY(nbk_read_cache(&operands, "out", out, true, &known_out, &to));
  NBK_TRY(nbk_read_cache(&operands, "in", in, false, &known_in, &from));
  NBK_TRY(check_alike(__func__, &to, &from));
  NBK_TRY(nbk_add_operand(&operands, out_pages,
                          (nbk_role){NULL, "out_pages", NBK_HOLDS_INDICES, 1, {-1}, false}));
  const int64_t copies = out_pages->shape[0];
  NBK_TRY(nbk_add_operand(&operands, in_pages,
                          (nbk_role){NULL, "in_pages", NBK_HOLDS_INDICES, 1, {copies}, false}));
  if (copies > NBK_MAX_ELEMENTS / (to.page_size * to.heads * to.head_size)) {
    return NBK_FAIL(NBK_TOO_LARGE, __func__, "%" PRId64 " copies pass the limit of 2^56 elements",
                    copies);
  }
  if (to.pages == from.pages) {
    nbk_allow_in_place(&operands, "out->data", "in->data");
    if (to.is_per_token) nbk_allow_in_place(&operands, "out->scales", "in->scales");
    nbk_allow_in_place(&operands, "out->zero_points", "in->zero_points");
    nbk_allow_in_place(&operands, "out->tail", "in->tail");
  }
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (copies == 0) return NBK_OK;

  nbk_copy_pages_plan plan = {.out_pages = nbk_strided_of(out_pages),
                              .in_pages = nbk_strided_of(in_pages),
                              .out_limit = to.pages,
                              .in_limit = from.pages,
                              .copies = copies,
                              .page_size = to.page_size,
                              .heads = to.heads};
  add_part(&plan, &to.data, &from.data, to.data_size);
  if (to.is_per_token) add_part(&plan, &to.scales, &from.scales, to.groups);
  if (nbk_if_present(&known_out.zero_points))
    add_part(&plan, &to.zero_points, &from.zero_points, to.groups);
  if (nbk_cache_has_tail(&to)) add_part(&plan, &to.tail, &from.tail, to.head_size - to.data_size);
  NBK_TRY(nbk_find_faults(&context, &plan.faults));
  if (context.on_gpu) return nbk_copy_pages_cuda(&plan, &context);
  if (!plan.faults.word) NBK_TRY(check_pages(__func__, &plan));
  nbk_copy_pages_cpu(&plan);
  return NBK_OK;
}
