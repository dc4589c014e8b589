#include "tests/kernels/moe/stacks.h"

#include <stdlib.h>

static int64_t tensors_of_expert(const stack_case *which) { return which->gating == APART ? 2 : 1; }

static int64_t rows_in_tensor(const stack_case *which) {
  return which->rows * (which->gating == JOINED || which->gating == INTERLEAVED ? 2 : 1);
}

static void reverse(const nbk_view *index, int64_t first, int64_t end) {
  for (; first < --end; ++first) {
    const uint64_t group = code_at(index, 0, first);
    set_code_at(index, 0, first, code_at(index, 0, end));
    set_code_at(index, 0, end, group);
  }
}

void test_stack_init(test_stack *self, stack_case which) {
  const int64_t each = tensors_of_expert(&which);
  *self = (test_stack){which, .count = each * (which.is_at_once ? 1 : which.experts)};
  self->sources = calloc((size_t)self->count, sizeof *self->sources);
  REQUIRE(self->sources, "out of memory");
  const int64_t rows = rows_in_tensor(&which) * (which.is_at_once ? which.experts : 1);
  for (int64_t i = 0; i < self->count; ++i) {
    test_weight *source = &self->sources[i];
    const uint64_t seed = which.seed + (uint64_t)(i / each);
    test_weight_init(source, weight_scheme_named(which.scheme), which.x, rows, which.columns,
                     which.where, seed + ((uint64_t)(i % each) << 48));
    if (!source->scheme->has_index) continue;
    reverse(&source->parts[GROUP_INDEX].expected, (int64_t)(seed % (uint64_t)which.columns) / 2,
            which.columns);
  }
  const nbk_quantized like = test_stack_tensor(self, 0);
  const nbk_stack_options options = test_stack_options(self, 0);
  uint64_t bytes;
  REQUIRE_OK(nbk_stack_size(&bytes, which.experts, &like, test_device(), &options));
  self->buffer = create_scratch(which.where, bytes);
  REQUIRE_OK(nbk_stack_init(&self->stack, &self->buffer.view, which.experts, &like, &options));
}

void test_stack_destroy(test_stack *self) {
  test_tensor_verify_guards(&self->buffer, "a stack's buffer");
  test_tensor_destroy(&self->buffer);
  for (int64_t i = 0; i < self->count; ++i) test_weight_destroy(&self->sources[i]);
  free(self->sources);
}

source_rows test_stack_matrix(const test_stack *self, int64_t expert, int matrix) {
  const stack_case *which = &self->which;
  source_rows rows = {self->sources, 0, which->gating == INTERLEAVED ? 2 : 1};
  if (which->is_at_once) {
    rows.first = expert * rows_in_tensor(which);
  } else {
    rows.source += expert * tensors_of_expert(which);
  }
  if (which->gating == APART) rows.source += matrix;
  if (which->gating == JOINED) rows.first += matrix * which->rows;
  if (which->gating == INTERLEAVED) rows.first += matrix;
  return rows;
}

static void split_rows(nbk_view *view, int64_t each) {
  const nbk_view flat = *view;
  if (!flat.dtype) return;
  view->rank = 3;
  memcpy(view->shape, (int64_t[]){flat.shape[0] / each, each, flat.shape[1]}, 3 * sizeof each);
  memcpy(view->strides, (int64_t[]){flat.strides[0] * each, flat.strides[0], flat.strides[1]},
         3 * sizeof each);
}

nbk_quantized test_stack_tensor(const test_stack *self, int64_t index) {
  nbk_quantized in = self->sources[index].source;
  if (!self->which.is_at_once) return in;
  const int64_t rows = rows_in_tensor(&self->which);
  const int64_t group = in.group[0];
  const bool spans_experts = group % rows == 0;
  REQUIRE(spans_experts || rows % group == 0, "groups of %d rows do not suit", (int)group);
  in.group[2] = in.group[1];
  in.group[1] = spans_experts ? 0 : group;
  in.group[0] = spans_experts ? group / rows : 1;
  split_rows(&in.codes, rows);
  nbk_view *const per_group[] = {&in.scales, &in.zero_points, &in.offsets};
  for (int i = 0; i < COUNT_OF(per_group); ++i)
    split_rows(per_group[i], spans_experts ? 1 : rows / group);
  return in;
}

nbk_stack_options test_stack_options(const test_stack *self, int64_t index) {
  const nbk_stack_part parts[GATINGS] = {NBK_STACK_JOINED, NBK_STACK_INTERLEAVED,
                                         index % 2 ? NBK_STACK_UP : NBK_STACK_GATE,
                                         NBK_STACK_WHOLE};
  return (nbk_stack_options){sizeof(nbk_stack_options), .part = parts[self->which.gating]};
}

nbk_status test_stack_pack(test_stack *self, const nbk_exec *exec) {
  for (int64_t i = 0; i < self->count * PARTS; ++i) {
    test_tensor *part = &self->sources[i / PARTS].parts[i % PARTS];
    if (part->view.dtype) test_tensor_upload(part);
  }
  for (int64_t i = self->count - 1; i >= 0; --i) {
    const nbk_quantized in = test_stack_tensor(self, i);
    const nbk_stack_options options = test_stack_options(self, i);
    const nbk_status status =
        nbk_stack_pack(exec, &self->stack, i / tensors_of_expert(&self->which), &in, &options);
    if (status != NBK_OK) return status;
  }
  return nbk_synchronize(test_device(), exec ? exec->stream : NULL);
}
