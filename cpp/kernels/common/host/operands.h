// The one validator of an op's views. An op lists each with nbk_add_operand, and then calls
// nbk_validate_operands, which checks them against each other and decides where the op runs.
#ifndef CPP_KERNELS_COMMON_HOST_OPERANDS_H
#define CPP_KERNELS_COMMON_HOST_OPERANDS_H

#include "cpp/kernels/common/host/context.h"

NBK_BEGIN_C

enum { NBK_MOST_OPERANDS = 32 };

typedef struct nbk_operand {
  const char *name;
  const nbk_view *view;
} nbk_operand;

// Start with {.op = "name"}. The views must outlive it.
typedef struct nbk_operands {
  const char *op;
  // Views may interleave, as the slices of a fused QKV tensor do. An op whose kernels rewrite whole
  // bytes or read past an element sets this, and the byte ranges that they span must not meet.
  bool needs_disjoint_ranges;
  int count;
  nbk_operand list[NBK_MOST_OPERANDS];
  bool is_written[NBK_MOST_OPERANDS];
  uint32_t in_place[NBK_MOST_OPERANDS];  // A bit for each input that this output is exactly.
  char names[NBK_MOST_OPERANDS][32];
} nbk_operands;

typedef enum nbk_holds {
  NBK_HOLDS_ANY,
  NBK_HOLDS_FLOATS,  // f32, f16 or bf16
  NBK_HOLDS_HALVES,  // f16 or bf16
  NBK_HOLDS_INDICES,
  NBK_HOLDS_F32
} nbk_holds;

// What a view must be.
typedef struct nbk_role {
  const char *owner;  // The struct that it is a field of, if any.
  const char *name;
  nbk_holds holds;
  int32_t rank;  // Negative for any, here and in the shape.
  int64_t shape[4];
  bool is_written;
} nbk_role;

// NULL for a zeroed view.
const nbk_view *nbk_if_present(const nbk_view *view);

// Checks a view against its role, and lists it.
nbk_status nbk_add_operand(nbk_operands *operands, const nbk_view *view, nbk_role role);

// The same for a view of any format and shape.
nbk_status nbk_add_view(nbk_operands *operands, const char *name, const nbk_view *view,
                        bool is_written);

// Lets an output be the very same elements as an input of its shape. Both go by the names that
// messages use, such as "options->residual". It does nothing if either is not listed.
void nbk_allow_in_place(nbk_operands *operands, const char *out, const char *in);

// False for views that are apart, or that interleave in one of the usual ways.
bool nbk_may_share_elements(const nbk_view *a, const nbk_view *b);

// The first whose range of bytes meets this one, or NULL.
const nbk_operand *nbk_operand_in(const nbk_operands *operands, void *start, uint64_t bytes);

// That no output overlaps itself or another view.
nbk_status nbk_check_overlaps(const nbk_operands *operands);

// That too, and `exec` and the views' devices.
nbk_status nbk_validate_operands(const nbk_operands *operands, const nbk_exec *exec,
                                 nbk_launch_context *context);

// That the workspace has `bytes`, apart from the operands.
nbk_status nbk_check_workspace(const nbk_operands *operands, const nbk_launch_context *context,
                               uint64_t bytes);

// nbk_read_sized for a struct whose second field is flags.
nbk_status nbk_read_flagged(const char *op, const char *name, const void *given, size_t first_size,
                            void *known, size_t known_size, uint32_t known_flags);

NBK_END_C

#endif  // CPP_KERNELS_COMMON_HOST_OPERANDS_H
