// The simplest loop nest that visits the matching elements of an output and an input.
#ifndef CPP_TENSOR_WALK_H
#define CPP_TENSOR_WALK_H

#include <nibkern/tensor/view.h>

NBK_BEGIN_C

// Positions or steps, in elements, of the two sides.
typedef struct nbk_place {
  int64_t out;
  int64_t in;
} nbk_place;

typedef struct nbk_axis {
  int64_t extent;
  nbk_place step;
} nbk_axis;

// Axis 0 is the innermost. The output's steps are positive and rise, so that it is written in
// memory order, and axes that continue each other on both sides are merged. The rank is at least 1.
typedef struct nbk_walk {
  nbk_place start;
  int32_t rank;
  nbk_axis axes[NBK_MAX_RANK];
} nbk_walk;

// The views are valid, have the same shape and are not empty.
nbk_walk nbk_walk_of(const nbk_view *out, const nbk_view *in);

// Takes an axis out of a walk, which may be left with rank 0. A missing axis has extent 1.
nbk_axis nbk_walk_take(nbk_walk *walk, int32_t axis);

int64_t nbk_walk_count(const nbk_walk *walk);

// Where the walk is after `index` steps.
nbk_place nbk_walk_at(const nbk_walk *walk, int64_t index);

NBK_END_C

#endif  // CPP_TENSOR_WALK_H
