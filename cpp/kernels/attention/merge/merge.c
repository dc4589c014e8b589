#include <nibkern/kernels/attention/merge/merge.h>

#include "cpp/kernels/attention/merge/plan.h"

enum { FIRST_OPTIONS_SIZE = 16 };
enum { PARTS, PART_LSES };  // Their places among the operands.

static nbk_status add_operands(nbk_operands *operands, const nbk_view *out, const nbk_view *parts,
                               const nbk_view *part_lses, const nbk_view *lse) {
  NBK_TRY(nbk_add_operand(operands, parts,
                          (nbk_role){NULL, "parts", NBK_HOLDS_FLOATS, 4, {-1, -1, -1, -1}, false}));
  const int64_t *shape = parts->shape;
  nbk_role role = {NULL, "part_lses", NBK_HOLDS_F32, 3, {shape[0], shape[1], shape[2]}, false};
  NBK_TRY(nbk_add_operand(operands, part_lses, role));
  role = (nbk_role){NULL, "out", NBK_HOLDS_FLOATS, 3, {shape[1], shape[2], shape[3]}, true};
  NBK_TRY(nbk_add_operand(operands, out, role));
  role = (nbk_role){"options", "lse", NBK_HOLDS_F32, 2, {shape[1], shape[2]}, true};
  return lse ? nbk_add_operand(operands, lse, role) : NBK_OK;
}

// If `out` is exactly the first part of an input, leaves only the others, kept in `rest`, to be
// checked for overlap.
static void allow_first_in_place(nbk_operand *input, const nbk_view *out, nbk_view *rest) {
  const nbk_view *all = input->view;
  if (!out || nbk_view_count(all) == 0) return;
  nbk_view first = *all;
  first.rank = out->rank;
  for (int32_t axis = 0; axis < first.rank; ++axis) {
    first.shape[axis] = all->shape[axis + 1];
    first.strides[axis] = all->strides[axis + 1];
  }
  if (!nbk_views_coincide(out, &first)) return;
  *rest = *all;
  if (--rest->shape[0] > 0) rest->offset += rest->strides[0];
  input->view = rest;
}

static float largest_value(nbk_dtype dtype) {
  if (dtype == NBK_F32) return FLT_MAX;
  const nbk_format format = nbk_format_of(dtype);
  return nbk_decode(format,
                    nbk_encode(format, INFINITY, NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN));
}

nbk_status nbk_attention_merge(const nbk_exec *exec, const nbk_view *out, const nbk_view *parts,
                               const nbk_view *part_lses,
                               const nbk_attention_merge_options *options) {
  nbk_attention_merge_options known;
  NBK_TRY(nbk_read_flagged(__func__, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known,
                           NBK_ATTENTION_LSE_BASE_2));
  nbk_operands operands = {.op = __func__};
  NBK_TRY(add_operands(&operands, out, parts, part_lses, known.lse));
  nbk_view rests[2];
  allow_first_in_place(&operands.list[PARTS], out, &rests[PARTS]);
  allow_first_in_place(&operands.list[PART_LSES], known.lse, &rests[PART_LSES]);
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (nbk_view_count(known.lse ? known.lse : out) == 0) return NBK_OK;

  const nbk_merge_plan plan = {.out = nbk_strided_of(out),
                               .lse = nbk_strided_of(known.lse),
                               .parts = nbk_strided_of(parts),
                               .part_lses = nbk_strided_of(part_lses),
                               .count = parts->shape[0],
                               .tokens = parts->shape[1],
                               .heads = parts->shape[2],
                               .head_size = parts->shape[3],
                               .largest = largest_value(out->dtype),
                               .is_base_2 = known.flags & NBK_ATTENTION_LSE_BASE_2};
  if (context.on_gpu) return nbk_merge_cuda(&plan, &context);
  nbk_merge_cpu(&plan);
  return NBK_OK;
}
