#include "cpp/kernels/common/weight/desc.h"

#include <string.h>

#include "cpp/kernels/common/weight/seal.h"

_Static_assert(NBK_FITS_HANDLE(nbk_weight, nbk_weight_desc), "the desc must fit");

nbk_status nbk_init_weight_desc(const char *op, const nbk_quantized *in, bool in_place,
                                nbk_weight_desc *desc) {
  if (in->codes.rank != 2) {
    return NBK_FAIL(NBK_INVALID, op, "in has shape %s, and must be a matrix, [N, K]",
                    nbk_list_text(in->codes.shape, in->codes.rank).text);
  }
  memset(desc, 0, sizeof *desc);
  desc->views = *in;
  desc->views.struct_size = sizeof desc->views;
  return nbk_choose_weight_layout(op, in, in_place, &desc->layout);
}

void nbk_seal_weight(nbk_weight *weight, const nbk_weight_desc *desc) {
  *weight = (nbk_weight){desc->views.codes.shape[0], desc->views.codes.shape[1], {0}};
  nbk_seal(weight, offsetof(nbk_weight, opaque), desc, sizeof *desc);
}

nbk_status nbk_open_weight(const char *op, const char *name, const nbk_weight *weight,
                           nbk_weight_desc *desc) {
  if (!weight) return NBK_FAIL(NBK_INVALID, op, "%s is NULL", name);
  if (!nbk_unseal(weight, offsetof(nbk_weight, opaque), desc, sizeof *desc)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "%s was changed, or not made by nbk_weight_init, nbk_weight_init_quantized or "
                    "nbk_weight_pack in this process",
                    name);
  }
  return NBK_OK;
}

static void find_parts(const nbk_weight_desc *desc, const char *name, nbk_operand *parts) {
  parts[NBK_PART_PLAIN] =
      (nbk_operand){name, desc->home == NBK_HOME_IN_PLACE ? NULL : &desc->buffer};
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    const nbk_view *view = nbk_view_of_part(&desc->views, i);
    const bool is_packed =
        desc->home == NBK_HOME_GPU_BUFFER && i != NBK_PART_TENSOR_SCALE && i != NBK_PART_TABLE;
    parts[i] = (nbk_operand){name, view->dtype && !is_packed ? view : NULL};
  }
}

nbk_status nbk_add_weight(nbk_operands *operands, const char *name, const nbk_weight_desc *desc) {
  nbk_operand parts[NBK_PARTS];
  find_parts(desc, name, parts);
  for (int i = 0; i < NBK_PARTS; ++i) {
    if (parts[i].view) NBK_TRY(nbk_add_view(operands, name, parts[i].view, false));
  }
  return NBK_OK;
}

nbk_status nbk_find_matrix(const nbk_launch_context *context, const char *name,
                           const nbk_weight_desc *desc, nbk_matrix *matrix) {
  // Only a pinned buffer can get this far.
  if (desc->home == (context->on_gpu ? NBK_HOME_CPU_BUFFER : NBK_HOME_GPU_BUFFER)) {
    return NBK_FAIL(NBK_INVALID, context->queue.op,
                    "%s was packed for the %s; pack it again for the %s", name,
                    context->on_gpu ? "CPU" : "GPU", context->on_gpu ? "GPU" : "CPU");
  }
  nbk_quantized_parts parts = {.known = desc->views};
  find_parts(desc, name, parts.parts);
  parts.parts[NBK_PART_PLAIN].view = NULL;
  *matrix = (nbk_matrix){0};
  NBK_TRY(nbk_lay_out_quantized(&parts, context, &matrix->quantized));
  if (desc->home == NBK_HOME_IN_PLACE) matrix->codes = nbk_rows_of(&desc->views.codes);
  if (desc->home != NBK_HOME_GPU_BUFFER) return NBK_OK;
  const nbk_sections at = nbk_find_sections(&desc->layout, desc->views.codes.shape[1]);
  uint8_t *buffer = desc->buffer.data;
  matrix->packed_tiles = buffer + at.packed_tiles;
  if (desc->layout.group_slots > 0) {
    matrix->column_of_slot = (void *)(buffer + at.column_of_slot);
    matrix->slot_of_column = (void *)(buffer + at.slot_of_column);
  }
  return NBK_OK;
}
