// What an nbk_weight holds, and how ops read one.
#ifndef CPP_KERNELS_WEIGHT_FORM_H
#define CPP_KERNELS_WEIGHT_FORM_H

#include <nibkern/kernels/weight/weight.h>

#include "cpp/kernels/common/rows.h"
#include "cpp/kernels/weight/tiling.h"

NBK_BEGIN_C

typedef enum nbk_home {
  NBK_HOME_IN_PLACE,
  NBK_HOME_CPU_BUFFER,  // The same views, over copies.
  NBK_HOME_GPU_BUFFER,  // Records. Of the views only the tensor scale and the table have data.
} nbk_home;

typedef struct nbk_weight_form {
  nbk_quantized views;  // A matrix that is not quantized is codes with no scales.
  nbk_view buffer;      // Aligned.
  nbk_tiling tiling;
  nbk_home home;
} nbk_weight_form;

// A weight as the back ends take it. The pointers are NULL unless a GPU packed it.
typedef struct nbk_matrix {
  nbk_quantized_layout layout;  // With records, it has no strided parts.
  nbk_rows codes;               // Of a matrix in place.
  uint8_t *records;
  int32_t *column_of_slot;  // -1 for padding. Both maps are NULL if the tiling has none.
  int32_t *slot_of_column;  // -1 for a column with a bad index.
} nbk_matrix;

// A zeroed form that holds a checked `in`, whose absent views are zeroed too.
nbk_status nbk_begin_form(const char *op, const nbk_quantized *in, bool in_place,
                          nbk_weight_form *form);
void nbk_seal_weight(nbk_weight *weight, const nbk_weight_form *form);
nbk_status nbk_open_weight(const char *op, const char *name, const nbk_weight *weight,
                           nbk_weight_form *form);

// Adds the views that hold the weight, at most NBK_PARTS, and returns how many.
int nbk_list_weight(const nbk_weight_form *form, const char *name, nbk_operand *operands);

// Refuses a weight that was packed for the other back end.
nbk_status nbk_find_matrix(const nbk_site *site, const char *name, const nbk_weight_form *form,
                           nbk_matrix *matrix);

NBK_END_C

#endif  // CPP_KERNELS_WEIGHT_FORM_H
