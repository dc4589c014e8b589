#include <inttypes.h>
#include <nibkern/tensor/copy.h>
#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/tensor/check.h"
#include "cpp/tensor/runtime.h"
#include "cpp/tensor/walk.h"

typedef struct copier {
  nbk_queue queue;
  bool on_gpu;
  int32_t bits;
  uint8_t *out;
  const uint8_t *in;
} copier;

static nbk_status copy_block(const copier *self, nbk_block_copy block) {
  if (self->on_gpu) return nbk_runtime_copy(self->queue, &block);
  for (int64_t row = 0; row < block.rows; ++row) {
    memcpy(block.out + row * block.out_pitch, block.in + row * block.in_pitch, (size_t)block.width);
  }
  return NBK_OK;
}

static nbk_status copy_bytes(const copier *self, uint8_t *out, const uint8_t *in, int64_t bytes) {
  return copy_block(self, (nbk_block_copy){.out = out, .in = in, .width = bytes, .rows = 1});
}

static nbk_status finish(const copier *self) {
  return self->on_gpu ? nbk_runtime_synchronize(self->queue) : NBK_OK;
}

// Copies bits `first` to `end` - 1 of one byte. A copy engine cannot, so it goes through the host.
static nbk_status copy_bits(const copier *self, uint8_t *out, const uint8_t *in, int64_t first,
                            int64_t end) {
  const uint8_t mask = (uint8_t)((1U << end) - (1U << first));
  uint8_t kept = 0;
  uint8_t taken = 0;
  NBK_TRY(copy_bytes(self, &kept, out, 1));
  NBK_TRY(copy_bytes(self, &taken, in, 1));
  NBK_TRY(finish(self));
  const uint8_t merged = (uint8_t)((kept & ~mask) | (taken & mask));
  NBK_TRY(copy_bytes(self, out, &merged, 1));
  return finish(self);
}

// One run whose two sides start at the same bit of a byte.
static nbk_status copy_run(const copier *self, nbk_place start, int64_t count) {
  uint8_t *out = self->out + nbk_div_floor(start.out * self->bits, 8);
  const uint8_t *in = self->in + nbk_div_floor(start.in * self->bits, 8);
  const int64_t first = start.out * self->bits & 7;
  const int64_t end = first + count * self->bits;
  if (self->on_gpu && (first != 0 || end % 8 != 0)) {
    NBK_TRY(nbk_runtime_check_not_capturing(self->queue, "copying part of a byte blocks"));
  }
  const int64_t whole = first != 0;
  if (first != 0) NBK_TRY(copy_bits(self, out, in, first, nbk_min(end, 8)));
  if (end / 8 > whole) NBK_TRY(copy_bytes(self, out + whole, in + whole, end / 8 - whole));
  if (end % 8 == 0 || end / 8 < whole) return NBK_OK;
  return copy_bits(self, out + end / 8, in + end / 8, 0, end % 8);
}

static bool in_whole_bytes(const copier *self, nbk_place place) {
  return place.out * self->bits % 8 == 0 && place.in * self->bits % 8 == 0;
}

// Runs of `width` elements at each place of the walk, as few two-dimensional copies as possible.
static nbk_status copy_rows(const copier *self, nbk_walk walk, int64_t width) {
  bool whole = in_whole_bytes(self, walk.start) && width * self->bits % 8 == 0;
  int32_t longest = walk.rank;
  for (int32_t i = 0; i < walk.rank; ++i) {
    whole = whole && in_whole_bytes(self, walk.axes[i].step);
    if (walk.axes[i].step.in >= width &&
        (longest == walk.rank || walk.axes[i].extent > walk.axes[longest].extent)) {
      longest = i;
    }
  }
  if (!whole) {
    return NBK_FAIL(NBK_UNSUPPORTED, self->queue.op,
                    "the %d-bit elements of out and in do not line up in bytes; use nbk_cast",
                    self->bits);
  }
  const nbk_axis rows = nbk_walk_take(&walk, longest);
  const int64_t blocks = nbk_walk_count(&walk);
  for (int64_t i = 0; i < blocks; ++i) {
    const nbk_place at = nbk_walk_at(&walk, i);
    NBK_TRY(copy_block(self, (nbk_block_copy){.out = self->out + at.out * self->bits / 8,
                                              .in = self->in + at.in * self->bits / 8,
                                              .width = width * self->bits / 8,
                                              .rows = rows.extent,
                                              .out_pitch = rows.step.out * self->bits / 8,
                                              .in_pitch = rows.step.in * self->bits / 8}));
  }
  return NBK_OK;
}

static nbk_status copy(const char *op, const nbk_exec *given, const nbk_view *out,
                       const nbk_view *in) {
  nbk_exec exec;
  NBK_TRY(nbk_read_exec(op, given, &exec));
  NBK_TRY(nbk_check_same_shape(op, out, in));
  NBK_TRY(nbk_check_writable(op, "out", out));
  if (out->dtype != in->dtype) {
    return NBK_FAIL(NBK_INVALID, op, "out is %s and in is %s; nbk_cast converts",
                    nbk_dtype_name(out->dtype), nbk_dtype_name(in->dtype));
  }
  if (nbk_views_meet(out, in)) return NBK_FAIL(NBK_INVALID, op, "out and in overlap");
  const nbk_device device = out->device.kind == NBK_DEVICE_CUDA ? out->device : in->device;
  const copier self = {.queue = {op, exec.stream, device.index},
                       .on_gpu = device.kind == NBK_DEVICE_CUDA,
                       .bits = nbk_dtype_bits(in->dtype),
                       .out = out->data,
                       .in = in->data};
  if (!self.on_gpu) NBK_TRY(nbk_check_no_stream(op, exec.stream));
  if (nbk_view_count(in) == 0) return NBK_OK;

  nbk_walk walk = nbk_walk_of(out, in);
  const bool has_runs = walk.axes[0].step.out == 1 && walk.axes[0].step.in == 1;
  const int64_t width = has_runs ? nbk_walk_take(&walk, 0).extent : 1;
  if (walk.rank == 0 && (walk.start.out - walk.start.in) * self.bits % 8 == 0) {
    return copy_run(&self, walk.start, width);
  }
  return copy_rows(&self, walk, width);
}

nbk_status nbk_copy(const nbk_exec *exec, const nbk_view *out, const nbk_view *in) {
  NBK_TRY(nbk_check_view(__func__, "out", out));
  NBK_TRY(nbk_check_view(__func__, "in", in));
  return copy(__func__, exec, out, in);
}

static nbk_status first_elements(const char *op, const char *name, const nbk_view *view,
                                 int64_t count, nbk_view *first) {
  NBK_TRY(nbk_check_view(op, name, view));
  if (!nbk_view_is_contiguous(view)) {
    return NBK_FAIL(NBK_INVALID, op, "%s has strides %s, and must be contiguous", name,
                    nbk_list_text(view->strides, view->rank).text);
  }
  if (count < 0 || count > nbk_view_count(view)) {
    return NBK_FAIL(NBK_INVALID, op, "count is %" PRId64 ", and %s has %" PRId64 " elements", count,
                    name, nbk_view_count(view));
  }
  *first = (nbk_view){view->data, view->offset, view->dtype, view->device, 1, {count}, {1}};
  return NBK_OK;
}

nbk_status nbk_copy_first(const nbk_exec *exec, const nbk_view *out, const nbk_view *in,
                          int64_t count) {
  nbk_view to;
  nbk_view from;
  NBK_TRY(first_elements(__func__, "out", out, count, &to));
  NBK_TRY(first_elements(__func__, "in", in, count, &from));
  return copy(__func__, exec, &to, &from);
}
