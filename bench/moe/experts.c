#include "bench/moe/experts.h"

#include <stdlib.h>

static int count_of(const expert_sizes *sizes) { return sizes->routed + sizes->shared; }

static nbk_stack_options options_for(nbk_stack_part part) {
  return (nbk_stack_options){.struct_size = sizeof(nbk_stack_options), .part = part};
}

static nbk_tensor create_stack(nbk_stack *stack, const matrices *source, int count,
                               nbk_stack_part part) {
  const nbk_quantized like = stacked_matrices(source, 0, count);
  const nbk_stack_options options = options_for(part);
  uint64_t bytes;
  nbk_tensor buffer;
  require(nbk_stack_size(&bytes, count, &like, source->device, &options));
  require(nbk_tensor_create(&buffer, NBK_U8, source->device, 1, (int64_t[]){(int64_t)bytes}, NULL));
  // The memory may still hold the same experts, packed by an earlier case.
  require(nbk_fill_constant(NULL, &buffer.view, 0xFF));
  require(nbk_stack_init(stack, &buffer.view, count, &like, &options));
  return buffer;
}

experts create_experts(const expert_sizes *sizes, const matrix_scheme *scheme, nbk_device device) {
  const int count = count_of(sizes);
  experts self = {
      .sizes = sizes,
      .bytes = 2 * matrix_bytes(scheme, sizes->width, sizes->hidden) +
               matrix_bytes(scheme, sizes->hidden, sizes->width),
      .gates_and_ups = create_matrices(scheme, device, 2 * count, sizes->width, sizes->hidden),
      .downs = create_matrices(scheme, device, count, sizes->hidden, sizes->width)};
  // Twice as much, since a call with a few tokens reads only some of the experts.
  self.copies = (int)nbk_div_ceil(INT64_C(2) * COLD_BYTES, count * self.bytes);
  self.stacks = allocate((size_t)self.copies * sizeof *self.stacks);
  for (int copy = 0; copy < self.copies; ++copy) {
    expert_stacks *own = &self.stacks[copy];
    own->buffers[0] = create_stack(&own->up, &self.gates_and_ups, count, NBK_STACK_GATE);
    own->buffers[1] = create_stack(&own->down, &self.downs, count, NBK_STACK_WHOLE);
  }
  return self;
}

void destroy_experts(experts *self) {
  for (int i = 0; i < 2 * self->copies; ++i)
    nbk_tensor_destroy(&self->stacks[i / 2].buffers[i % 2]);
  free(self->stacks);
  destroy_matrices(&self->gates_and_ups);
  destroy_matrices(&self->downs);
}

static void pack_part(const nbk_exec *exec, const nbk_stack *stack, const matrices *source,
                      int first, nbk_stack_part part) {
  const nbk_quantized in = stacked_matrices(source, first, (int)stack->experts);
  const nbk_stack_options options = options_for(part);
  require(nbk_stack_pack(exec, stack, 0, &in, &options));
}

void pack_experts(const experts *self, const nbk_exec *exec, int copy) {
  const expert_stacks *own = &self->stacks[copy];
  pack_part(exec, &own->up, &self->gates_and_ups, 0, NBK_STACK_GATE);
  pack_part(exec, &own->up, &self->gates_and_ups, count_of(self->sizes), NBK_STACK_UP);
  pack_part(exec, &own->down, &self->downs, 0, NBK_STACK_WHOLE);
}

static const nbk_weight *dense_weight(const matrices *source, int index) {
  if (source->weights[index].rows == 0) make_weight(source, NULL, index);
  return &source->weights[index];
}

static nbk_tensor multiply(nbk_dtype dtype, const nbk_view *x, const nbk_weight *weight,
                           const nbk_matmul_options *options) {
  uint64_t bytes;
  require(nbk_matmul_workspace(&bytes, 1, weight, options));
  nbk_tensor workspace;
  nbk_tensor out;
  require(nbk_tensor_create(&workspace, NBK_U8, x->device, 1, (int64_t[]){(int64_t)bytes}, NULL));
  require(nbk_tensor_create(&out, dtype, x->device, 2, (int64_t[]){1, weight->rows}, NULL));
  nbk_exec exec = nbk_exec_on(NULL);
  exec.workspace = workspace.view.data;
  exec.workspace_bytes = bytes;
  require(nbk_matmul(&exec, &out.view, x, weight, options));
  require(nbk_synchronize(x->device, NULL));
  nbk_tensor_destroy(&workspace);
  return out;
}

void add_expert_output(const experts *self, int32_t expert, const nbk_view *x, double weight,
                       double *sums) {
  const nbk_matmul_options gated = {
      .struct_size = sizeof gated,
      .up = dense_weight(&self->gates_and_ups, count_of(self->sizes) + expert),
      .activation = self->sizes->activation};
  nbk_tensor hidden = multiply(x->dtype, x, dense_weight(&self->gates_and_ups, expert), &gated);
  nbk_tensor out = multiply(NBK_F32, &hidden.view, dense_weight(&self->downs, expert), NULL);
  nbk_tensor host = copy_to(nbk_cpu(), &out.view);
  for (int64_t i = 0; i < self->sizes->hidden; ++i)
    sums[i] += weight * ((const float *)host.view.data)[i];
  nbk_tensor_destroy(&host);
  nbk_tensor_destroy(&out);
  nbk_tensor_destroy(&hidden);
}
