#include "cpp/kernels/weight/form.h"

#include <string.h>

// The form fills the words before the last, which is a checksum of everything.
enum { SEAL = sizeof((nbk_weight *)0)->opaque / sizeof(uint64_t) - 1 };
_Static_assert(sizeof(nbk_weight_form) <= SEAL * sizeof(uint64_t), "the form must fit");

// Each step is one-to-one, so no change to a single word goes unseen. Starting from an address in
// the library keeps out most weights that another process wrote down.
static uint64_t checksum(const nbk_weight *weight) {
  static const uint64_t multiplier = 0x9E3779B97F4A7C15;
  uint64_t sum = ((uintptr_t)&multiplier ^ (uint64_t)weight->rows) * multiplier;
  sum = (sum ^ (uint64_t)weight->columns) * multiplier;
  for (int i = 0; i < SEAL; ++i) sum = ((sum << 31 | sum >> 33) ^ weight->opaque[i]) * multiplier;
  return sum;
}

nbk_status nbk_begin_form(const char *op, const nbk_quantized *in, bool in_place,
                          nbk_weight_form *form) {
  if (in->codes.rank != 2) {
    return NBK_FAIL(NBK_INVALID, op, "in has shape %s, and must be a matrix, [N, K]",
                    nbk_list_text(in->codes.shape, in->codes.rank).text);
  }
  memset(form, 0, sizeof *form);
  form->views = *in;
  form->views.struct_size = sizeof form->views;
  return nbk_choose_tiling(op, in, in_place, &form->tiling);
}

void nbk_seal_weight(nbk_weight *weight, const nbk_weight_form *form) {
  *weight = (nbk_weight){form->views.codes.shape[0], form->views.codes.shape[1], {0}};
  memcpy(weight->opaque, form, sizeof *form);
  weight->opaque[SEAL] = checksum(weight);
}

nbk_status nbk_open_weight(const char *op, const char *name, const nbk_weight *weight,
                           nbk_weight_form *form) {
  if (!weight) return NBK_FAIL(NBK_INVALID, op, "%s is NULL", name);
  if (weight->opaque[SEAL] != checksum(weight)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "%s was changed, or not made by nbk_weight_init, nbk_weight_init_quantized or "
                    "nbk_weight_pack in this process",
                    name);
  }
  memcpy(form, weight->opaque, sizeof *form);
  return NBK_OK;
}

static void find_parts(const nbk_weight_form *form, const char *name, nbk_operand *parts) {
  parts[NBK_PART_PLAIN] =
      (nbk_operand){name, form->home == NBK_HOME_IN_PLACE ? NULL : &form->buffer};
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    const nbk_view *view = nbk_view_of_part(&form->views, i);
    const bool is_in_records =
        form->home == NBK_HOME_GPU_BUFFER && i != NBK_PART_TENSOR_SCALE && i != NBK_PART_TABLE;
    parts[i] = (nbk_operand){name, view->dtype && !is_in_records ? view : NULL};
  }
}

int nbk_list_weight(const nbk_weight_form *form, const char *name, nbk_operand *operands) {
  nbk_operand parts[NBK_PARTS];
  find_parts(form, name, parts);
  int count = 0;
  for (int i = 0; i < NBK_PARTS; ++i) {
    if (parts[i].view) operands[count++] = parts[i];
  }
  return count;
}

nbk_status nbk_find_matrix(const nbk_site *site, const char *name, const nbk_weight_form *form,
                           nbk_matrix *matrix) {
  // Only a pinned buffer can get this far.
  if (form->home == (site->on_gpu ? NBK_HOME_CPU_BUFFER : NBK_HOME_GPU_BUFFER)) {
    return NBK_FAIL(NBK_INVALID, site->queue.op,
                    "%s was packed for the %s; pack it again for the %s", name,
                    site->on_gpu ? "CPU" : "GPU", site->on_gpu ? "GPU" : "CPU");
  }
  nbk_quantized_operands operands = {.known = form->views};
  find_parts(form, name, operands.parts);
  operands.parts[NBK_PART_PLAIN].view = NULL;
  *matrix = (nbk_matrix){0};
  NBK_TRY(nbk_lay_out_quantized(&operands, site, &matrix->layout));
  if (form->home == NBK_HOME_IN_PLACE) matrix->codes = nbk_rows_of(&form->views.codes);
  if (form->home != NBK_HOME_GPU_BUFFER) return NBK_OK;
  const nbk_sections at = nbk_find_sections(&form->tiling, form->views.codes.shape[1]);
  uint8_t *buffer = form->buffer.data;
  matrix->records = buffer + at.records;
  if (form->tiling.group_slots > 0) {
    matrix->column_of_slot = (void *)(buffer + at.column_of_slot);
    matrix->slot_of_column = (void *)(buffer + at.slot_of_column);
  }
  return NBK_OK;
}
