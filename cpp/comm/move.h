// Packs and unpacks the pieces of a transfer, with nbk_cast. The views are checked and not empty.
#ifndef CPP_COMM_MOVE_H
#define CPP_COMM_MOVE_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/view.h>

// Whether a view is contiguous in this format, from the start of a byte.
bool nbk_is_packed_as(const nbk_view *view, nbk_dtype dtype);

// The memory of a packed view.
nbk_view nbk_bytes_of(const nbk_view *view);

// nbk_cast, where the contiguous rows of a sub-byte `out` may also start inside bytes.
nbk_status nbk_move(const nbk_exec *exec, const nbk_view *out, const nbk_view *in);

#endif  // CPP_COMM_MOVE_H
