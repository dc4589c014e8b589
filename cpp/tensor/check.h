// The argument checks that all ops share. `op` and `name` go into the message.
#ifndef CPP_TENSOR_CHECK_H
#define CPP_TENSOR_CHECK_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/view_types.h>

#include "cpp/tensor/error.h"

NBK_BEGIN_C

// "[2, 3]", for messages. It lives until the end of the expression that asks for it.
typedef struct nbk_list {
  char text[NBK_MAX_RANK * 22 + 3];
} nbk_list;
nbk_list nbk_list_text(const int64_t *values, int32_t count);

nbk_status nbk_check_device(const char *op, const char *name, nbk_device device);
nbk_status nbk_check_rank(const char *op, const char *name, int32_t rank);
nbk_status nbk_check_no_stream(const char *op, const void *stream);

// All of a view that does not say where the elements are.
nbk_status nbk_check_description(const char *op, const char *name, const nbk_view *view);

// After this, no product of the view's positions and its bits per element overflows.
nbk_status nbk_check_view(const char *op, const char *name, const nbk_view *view);

nbk_status nbk_check_same_shape(const char *op, const nbk_view *out, const nbk_view *in);

// Refuses an output that holds one place twice.
nbk_status nbk_check_writable(const char *op, const char *name, const nbk_view *view);

// Whether the byte ranges that two views span meet.
bool nbk_views_meet(const nbk_view *a, const nbk_view *b);

// Whether two views of one shape have each element in the same bits of memory.
bool nbk_views_coincide(const nbk_view *a, const nbk_view *b);

// Makes a contiguous view with no data yet. `shape` may be the view's own.
nbk_status nbk_contiguous_layout(const char *op, nbk_view *view, nbk_dtype dtype, nbk_device device,
                                 int32_t rank, const int64_t *shape);

// Copies the caller's nbk_exec, or the defaults, into `exec`.
nbk_status nbk_read_exec(const char *op, const nbk_exec *given, nbk_exec *exec);

NBK_END_C

#endif  // CPP_TENSOR_CHECK_H
