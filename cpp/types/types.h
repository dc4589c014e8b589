// All of the header-only layer. It needs no CUDA toolkit, and works inside a caller's kernels.
#ifndef NIBKERN_TYPES_TYPES_H
#define NIBKERN_TYPES_TYPES_H

#include <nibkern/types/arithmetic.h>
#include <nibkern/types/format.h>
#include <nibkern/types/functors.h>
#include <nibkern/types/owner.h>
#include <nibkern/types/packed.h>
#include <nibkern/types/scalar.h>
#include <nibkern/types/traits.h>
#include <nibkern/types/vector.h>
#include <nibkern/types/words.h>

#endif  // NIBKERN_TYPES_TYPES_H
