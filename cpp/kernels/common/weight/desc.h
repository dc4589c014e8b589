// What an nbk_weight holds, and how ops read one.
#ifndef CPP_KERNELS_COMMON_WEIGHT_DESC_H
#define CPP_KERNELS_COMMON_WEIGHT_DESC_H

#include <nibkern/kernels/common/weight.h>

#include "cpp/kernels/common/host/rows.h"
#include "cpp/kernels/common/weight/layout.h"

NBK_BEGIN_C

typedef enum nbk_home {
  NBK_HOME_IN_PLACE,
  NBK_HOME_CPU_BUFFER,  // The same views, over copies.
  NBK_HOME_GPU_BUFFER,  // Packed tiles. Of the views only the tensor scale and the table have data.
} nbk_home;

typedef struct nbk_weight_desc {
  nbk_quantized views;  // A matrix that is not quantized is codes with no scales.
  nbk_view buffer;      // Aligned.
  nbk_weight_layout layout;
  nbk_home home;
} nbk_weight_desc;

// A weight as the back ends take it. The pointers are NULL unless a GPU packed it.
typedef struct nbk_matrix {
  nbk_quantized_layout quantized;  // With packed tiles, it has no strided parts.
  nbk_rows codes;                  // Of a matrix in place.
  uint8_t *packed_tiles;
  int32_t *column_of_slot;  // -1 for padding. Both maps are NULL if the layout has none.
  int32_t *slot_of_column;  // -1 for a column with a bad index.
} nbk_matrix;

// A zeroed desc that holds a checked `in`, whose absent views are zeroed too.
nbk_status nbk_init_weight_desc(const char *op, const nbk_quantized *in, bool in_place,
                                nbk_weight_desc *desc);
void nbk_seal_weight(nbk_weight *weight, const nbk_weight_desc *desc);
nbk_status nbk_open_weight(const char *op, const char *name, const nbk_weight *weight,
                           nbk_weight_desc *desc);

// Lists the views that hold the weight, as inputs.
nbk_status nbk_add_weight(nbk_operands *operands, const char *name, const nbk_weight_desc *desc);

// Refuses a weight that was packed for the other back end.
nbk_status nbk_find_matrix(const nbk_launch_context *context, const char *name,
                           const nbk_weight_desc *desc, nbk_matrix *matrix);

NBK_END_C

#endif  // CPP_KERNELS_COMMON_WEIGHT_DESC_H
