#include "cpp/tensor/walk.h"

static const nbk_axis single = {1, {1, 1}};

static void insert_in_order(nbk_walk *walk, nbk_axis axis) {
  int32_t at = walk->rank++;
  for (; at > 0 && walk->axes[at - 1].step.out > axis.step.out; --at) {
    walk->axes[at] = walk->axes[at - 1];
  }
  walk->axes[at] = axis;
}

nbk_walk nbk_walk_of(const nbk_view *out, const nbk_view *in) {
  nbk_walk walk = {.start = {out->offset, in->offset}};
  for (int32_t i = 0; i < out->rank; ++i) {
    nbk_axis axis = {out->shape[i], {out->strides[i], in->strides[i]}};
    if (axis.extent == 1) continue;
    if (axis.step.out < 0) {
      walk.start.out += (axis.extent - 1) * axis.step.out;
      walk.start.in += (axis.extent - 1) * axis.step.in;
      axis.step = (nbk_place){-axis.step.out, -axis.step.in};
    }
    insert_in_order(&walk, axis);
  }
  if (walk.rank == 0) insert_in_order(&walk, single);
  for (int32_t i = walk.rank - 1; i > 0; --i) {
    nbk_axis *inner = &walk.axes[i - 1];
    if (walk.axes[i].step.out == inner->extent * inner->step.out &&
        walk.axes[i].step.in == inner->extent * inner->step.in) {
      inner->extent *= nbk_walk_take(&walk, i).extent;
    }
  }
  return walk;
}

nbk_axis nbk_walk_take(nbk_walk *walk, int32_t axis) {
  if (axis >= walk->rank) return single;
  const nbk_axis taken = walk->axes[axis];
  --walk->rank;
  for (int32_t i = axis; i < walk->rank; ++i) walk->axes[i] = walk->axes[i + 1];
  return taken;
}

int64_t nbk_walk_count(const nbk_walk *walk) {
  int64_t count = 1;
  for (int32_t i = 0; i < walk->rank; ++i) count *= walk->axes[i].extent;
  return count;
}

nbk_place nbk_walk_at(const nbk_walk *walk, int64_t index) {
  nbk_place place = walk->start;
  for (int32_t i = 0; i < walk->rank; ++i) {
    const nbk_axis *axis = &walk->axes[i];
    place.out += index % axis->extent * axis->step.out;
    place.in += index % axis->extent * axis->step.in;
    index /= axis->extent;
  }
  return place;
}
