// A quantized view and the plain tensor beside it, checked and reduced to as few axes as possible.
#ifndef CPP_KERNELS_COMMON_HOST_QUANTIZED_LAYOUT_H
#define CPP_KERNELS_COMMON_HOST_QUANTIZED_LAYOUT_H

#include <nibkern/tensor/quantized.h>

#include "cpp/kernels/common/host/operands.h"

NBK_BEGIN_C

// The first two have a position for each element, the next three for each group.
enum {
  NBK_PART_PLAIN,
  NBK_PART_CODES,
  NBK_PART_SCALES,
  NBK_PART_ZERO_POINTS,
  NBK_PART_OFFSETS,
  NBK_STRIDED_PARTS,
  NBK_PART_TENSOR_SCALE = NBK_STRIDED_PARTS,
  NBK_PART_GROUP_INDEX,
  NBK_PART_TABLE,
  NBK_PARTS,
};

typedef struct nbk_part {
  uint8_t *data;  // NULL if absent.
  int64_t start;
  int64_t step;  // Along the last axis.
  nbk_format format;
} nbk_part;

typedef struct nbk_grouped_axis {
  int64_t extent;
  int64_t group;  // From 1 to the extent.
  int64_t groups;
  int64_t step[NBK_STRIDED_PARTS];
} nbk_grouped_axis;

// Axis 0 is the view's last, the columns. The others, of which there is at least one, count rows
// in row-major order.
typedef struct nbk_quantized_layout {
  nbk_part parts[NBK_PARTS];
  nbk_grouped_axis axes[NBK_MAX_RANK];
  int32_t rank;
  bool divides;
  bool is_signs;
  int64_t rows;
  nbk_faults faults;  // Set only if it has a group index or a table.
} nbk_quantized_layout;

// The caller's struct at this version's size, and each part by name. An absent part has no view.
typedef struct nbk_quantized_parts {
  nbk_quantized known;
  nbk_operand parts[NBK_PARTS];
} nbk_quantized_parts;

// Checks all but pointers, strides and devices. `name` is "in", "out" or "x"; the plain part is
// left unset.
nbk_status nbk_read_quantized(const char *op, const char *name, const nbk_quantized *given,
                              nbk_quantized_parts *quantized);

// The same for "in", which may also be f16 or bf16 codes and nothing else.
nbk_status nbk_read_packable(const char *op, const nbk_quantized *given,
                             nbk_quantized_parts *quantized);

// Adds the parts to `operands`, and validates those. Bit i of `outputs` says that part i is
// written. The plain part is left out if it has no name. `layout->rows` is 0 if there are no
// elements.
nbk_status nbk_plan_quantized(nbk_operands *operands, const nbk_exec *exec,
                              const nbk_quantized_parts *quantized, unsigned outputs,
                              nbk_quantized_layout *layout, nbk_launch_context *context);

// The last step of nbk_plan_quantized, for operands that were checked before. Any part may be
// absent.
nbk_status nbk_lay_out_quantized(const nbk_quantized_parts *quantized,
                                 const nbk_launch_context *context, nbk_quantized_layout *layout);

// The view of any part but the plain one, present or not.
const nbk_view *nbk_view_of_part(const nbk_quantized *quantized, int part);

// The size of a group along one axis of a checked struct.
int64_t nbk_group_extent(const nbk_quantized *quantized, int32_t axis);

// Whether each row of the plain part and of the codes is whole, aligned packets of `packet`
// elements that each lie in one group, and 31 bits can count rows and columns.
bool nbk_has_packets(const nbk_quantized_layout *layout, int32_t packet);

NBK_END_C

#endif  // CPP_KERNELS_COMMON_HOST_QUANTIZED_LAYOUT_H
