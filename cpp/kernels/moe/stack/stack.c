#include <inttypes.h>
#include <nibkern/kernels/moe/stack/stack.h>
#include <string.h>

#include "cpp/kernels/common/weight/label.h"
#include "cpp/kernels/matmul/pack/plan.h"
#include "cpp/kernels/moe/cpu/pack.h"
#include "cpp/kernels/moe/stack/plan.h"

enum { FIRST_OPTIONS_SIZE = 16, MOST_EXTENT = 1 << 29 };

// A checked `in` or `like`. It points into itself.
typedef struct source {
  nbk_quantized_parts tensor;
  nbk_stack_part part;
  int64_t experts;
  nbk_stack_desc stack;  // What a stack of such experts is, but for their number and the buffer.
} source;

static void take_index(nbk_view *view, int64_t index) {
  if (index > 0) view->offset += index * view->strides[0];
  memmove(view->shape, view->shape + 1, 2 * sizeof *view->shape);
  memmove(view->strides, view->strides + 1, 2 * sizeof *view->strides);
  view->shape[2] = view->strides[2] = 0;
  view->rank = 2;
}

// One expert's rows, as a matrix.
static nbk_quantized expert_of(const nbk_quantized *in, int64_t expert) {
  nbk_quantized own = *in;
  // Its one element may come in any rank.
  if (own.tensor_scale.dtype) own.tensor_scale.rank = 0;
  if (in->codes.rank == 2) return own;
  for (int i = NBK_PART_CODES; i < NBK_STRIDED_PARTS; ++i) {
    nbk_view *view = (nbk_view *)nbk_view_of_part(&own, i);
    if (view->dtype)
      take_index(view, i == NBK_PART_CODES ? expert : expert / nbk_group_extent(in, 0));
  }
  memmove(own.group, own.group + 1, 2 * sizeof *own.group);
  own.group[2] = 0;
  return own;
}

static nbk_status read_part(const char *op, const nbk_stack_options *options,
                            nbk_stack_part *part) {
  nbk_stack_options known;
  NBK_TRY(nbk_read_flagged(op, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known, 0));
  if (known.reserved) return NBK_FAIL(NBK_INVALID, op, "options->reserved must be 0");
  if (known.part < NBK_STACK_WHOLE || known.part > NBK_STACK_INTERLEAVED)
    return NBK_FAIL(NBK_INVALID, op, "options->part is %d, which is no NBK_STACK part", known.part);
  *part = known.part;
  return NBK_OK;
}

// Finds N.
static nbk_status check_shape(const char *op, const nbk_view *codes, nbk_stack_part part,
                              int64_t *rows) {
  const nbk_list shape = nbk_list_text(codes->shape, codes->rank);
  if (codes->rank != 2 && codes->rank != 3) {
    return NBK_FAIL(NBK_INVALID, op, "in has shape %s, and must be [rows, K] or [experts, rows, K]",
                    shape.text);
  }
  const int64_t *matrix = codes->shape + codes->rank - 2;
  const bool has_both = part == NBK_STACK_JOINED || part == NBK_STACK_INTERLEAVED;
  if (has_both && matrix[0] % 2 != 0) {
    return NBK_FAIL(NBK_INVALID, op,
                    "in has shape %s; a gate and an up together have an even number of rows",
                    shape.text);
  }
  *rows = has_both ? matrix[0] / 2 : matrix[0];
  if (*rows == 0 || matrix[1] == 0)
    return NBK_FAIL(NBK_INVALID, op, "in has shape %s; N and K must be 1 or more", shape.text);
  if (*rows <= MOST_EXTENT && matrix[1] <= MOST_EXTENT) return NBK_OK;
  return NBK_FAIL(NBK_TOO_LARGE, op, "in has shape %s; the limit is 2^29 for N and K", shape.text);
}

static nbk_status read_source(const char *op, const nbk_quantized *in,
                              const nbk_stack_options *options, source *self) {
  NBK_TRY(read_part(op, options, &self->part));
  NBK_TRY(nbk_read_packable(op, in, &self->tensor));
  self->tensor.parts[NBK_PART_PLAIN].name = NULL;
  const nbk_quantized *known = &self->tensor.known;
  int64_t rows;
  NBK_TRY(check_shape(op, &known->codes, self->part, &rows));
  self->experts = known->codes.rank == 3 ? known->codes.shape[0] : 1;
  nbk_quantized like = expert_of(known, 0);
  like.group[0] = 1;
  for (int i = NBK_PART_CODES; i < NBK_STRIDED_PARTS; ++i) {
    nbk_view *view = (nbk_view *)nbk_view_of_part(&like, i);
    if (view->dtype) view->shape[0] = rows;
  }
  self->stack.matrices = self->part == NBK_STACK_WHOLE ? 1 : 2;
  return nbk_init_weight_desc(op, &like, false, &self->stack.like);
}

// `desc` gets its experts. The bytes leave out those for alignment.
static nbk_status find_bytes(const char *op, int64_t experts, bool on_gpu, nbk_stack_desc *desc,
                             int64_t *bytes) {
  if (experts < 1 || experts > NBK_MOST_EXPERTS) {
    return NBK_FAIL(experts < 1 ? NBK_INVALID : NBK_TOO_LARGE, op,
                    "experts is %" PRId64 ", and must be from 1 to %d", experts, NBK_MOST_EXPERTS);
  }
  desc->experts = (int32_t)experts;
  const int64_t each = on_gpu ? nbk_gpu_stack_of(desc).expert_bytes
                              : desc->matrices * nbk_cpu_packed_bytes(&desc->like.views);
  if (each > (NBK_MAX_ELEMENTS - NBK_BUFFER_ALIGNMENT) / experts) {
    return NBK_FAIL(NBK_TOO_LARGE, op,
                    "%" PRId64 " experts of %" PRId64 " bytes are more than 2^56", experts, each);
  }
  *bytes = each * experts;
  return NBK_OK;
}

nbk_status nbk_stack_size(uint64_t *bytes, int64_t experts, const nbk_quantized *like,
                          nbk_device device, const nbk_stack_options *options) {
  NBK_REQUIRE_POINTER(__func__, bytes);
  NBK_REQUIRE_POINTER(__func__, like);
  NBK_TRY(nbk_check_device(__func__, "device", device));
  source self;
  NBK_TRY(read_source(__func__, like, options, &self));
  int64_t used;
  NBK_TRY(find_bytes(__func__, experts, device.kind != NBK_DEVICE_CPU, &self.stack, &used));
  *bytes = (uint64_t)used + NBK_BUFFER_ALIGNMENT;
  return NBK_OK;
}

nbk_status nbk_stack_init(nbk_stack *out, const nbk_view *buffer, int64_t experts,
                          const nbk_quantized *like, const nbk_stack_options *options) {
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_REQUIRE_POINTER(__func__, like);
  source self;
  NBK_TRY(read_source(__func__, like, options, &self));
  NBK_TRY(nbk_check_view(__func__, "buffer", buffer));
  NBK_TRY(nbk_check_buffer(__func__, buffer));
  const bool on_gpu = buffer->device.kind != NBK_DEVICE_CPU;
  int64_t bytes;
  NBK_TRY(find_bytes(__func__, experts, on_gpu, &self.stack, &bytes));
  NBK_TRY(nbk_take_buffer(__func__, "stack", buffer, bytes, on_gpu, &self.stack.like));
  nbk_seal_stack(out, &self.stack);
  return NBK_OK;
}

_Static_assert(sizeof(nbk_stack_label) == NBK_LABEL_WORDS * sizeof(uint64_t), "a whole label");

nbk_status nbk_stack_get_label(nbk_stack_label *out, const nbk_stack *stack,
                               const nbk_view *buffer) {
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_TRY(nbk_check_view(__func__, "buffer", buffer));
  NBK_TRY(nbk_check_buffer(__func__, buffer));
  nbk_stack_desc desc;
  NBK_TRY(nbk_open_stack(__func__, "stack", stack, &desc));
  const nbk_label_counts counts = {desc.experts, desc.matrices};
  return nbk_write_label(__func__, &desc.like, buffer, counts, out->opaque);
}

nbk_status nbk_stack_attach(nbk_stack *out, const nbk_view *buffer, const nbk_stack_label *label) {
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_REQUIRE_POINTER(__func__, label);
  NBK_TRY(nbk_check_view(__func__, "buffer", buffer));
  NBK_TRY(nbk_check_buffer(__func__, buffer));
  nbk_stack_desc desc;
  nbk_label_counts counts;
  NBK_TRY(nbk_read_label(__func__, label->opaque, true, buffer, &desc.like, &counts));
  desc.experts = counts.experts;
  desc.matrices = counts.matrices;
  nbk_seal_stack(out, &desc);
  return NBK_OK;
}

static const char *format_name(const nbk_view *view) {
  return view->dtype ? nbk_dtype_name(view->dtype) : "absent";
}

static nbk_status check_scheme(const char *op, const source *self, const nbk_quantized *wanted) {
  const nbk_quantized *given = &self->stack.like.views;
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    const nbk_view *own = nbk_view_of_part(given, i);
    const nbk_view *others = nbk_view_of_part(wanted, i);
    if (own->dtype == others->dtype) continue;
    return NBK_FAIL(NBK_INVALID, op, "%s is %s, and in this stack it is %s",
                    self->tensor.parts[i].name, format_name(own), format_name(others));
  }
  if (given->flags != wanted->flags)
    return NBK_FAIL(NBK_INVALID, op, "in and the stack differ in NBK_QUANTIZED_DIVIDES");
  if (!given->scales.dtype || (given->scales.shape[1] == wanted->scales.shape[1] &&
                               nbk_group_extent(given, 1) == nbk_group_extent(wanted, 1)))
    return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op,
                  "a row of in has %" PRId64 " groups of %" PRId64
                  " columns, and one of this stack %" PRId64 " of %" PRId64,
                  given->scales.shape[1], nbk_group_extent(given, 1), wanted->scales.shape[1],
                  nbk_group_extent(wanted, 1));
}

static nbk_status check_fit(const char *op, const source *self, const nbk_stack_desc *stack,
                            int64_t first) {
  const nbk_stack_desc *own = &self->stack;
  if (own->matrices != stack->matrices) {
    return NBK_FAIL(NBK_INVALID, op, "the stack is %s, so options->part %s be NBK_STACK_WHOLE",
                    stack->matrices == 2 ? "gated" : "not gated",
                    stack->matrices == 2 ? "cannot" : "must");
  }
  if (nbk_stack_rows(own) != nbk_stack_rows(stack) ||
      nbk_stack_columns(own) != nbk_stack_columns(stack)) {
    return NBK_FAIL(NBK_INVALID, op, "in holds matrices of [%d, %d], and the stack of [%d, %d]",
                    nbk_stack_rows(own), nbk_stack_columns(own), nbk_stack_rows(stack),
                    nbk_stack_columns(stack));
  }
  if (first < 0 || first > stack->experts - self->experts) {
    return NBK_FAIL(NBK_INVALID, op,
                    "first is %" PRId64 " and in has %" PRId64 " experts, but the stack has %d",
                    first, self->experts, stack->experts);
  }
  return check_scheme(op, self, &stack->like.views);
}

static nbk_status pack_on_gpu(const nbk_launch_context *context, const nbk_stack_desc *stack,
                              int32_t expert, const nbk_quantized *in, nbk_stack_part part) {
  nbk_quantized_parts parts;
  NBK_TRY(nbk_read_packable(context->queue.op, in, &parts));
  nbk_stack_plan plan = {.expert = expert, .part = part};
  NBK_TRY(nbk_lay_out_quantized(&parts, context, &plan.in));
  plan.stack = nbk_gpu_stack_of(stack);
  return nbk_stack_cuda(&plan, context);
}

nbk_status nbk_stack_pack(const nbk_exec *exec, const nbk_stack *stack, int64_t first,
                          const nbk_quantized *in, const nbk_stack_options *options) {
  nbk_stack_desc desc;
  NBK_TRY(nbk_open_stack(__func__, "stack", stack, &desc));
  source self;
  NBK_TRY(read_source(__func__, in, options, &self));
  NBK_TRY(check_fit(__func__, &self, &desc, first));
  nbk_operands operands = {.op = __func__};
  NBK_TRY(nbk_add_view(&operands, "stack", &desc.like.buffer, true));
  nbk_quantized_layout layout;
  nbk_launch_context context;
  NBK_TRY(nbk_plan_quantized(&operands, exec, &self.tensor, 0, &layout, &context));
  NBK_TRY(nbk_check_stack_home(&context, "stack", &desc));
  if (!context.on_gpu) NBK_TRY(nbk_check_group_sizes(__func__, &layout));
  for (int32_t i = 0; i < self.experts; ++i) {
    const nbk_quantized own = expert_of(&self.tensor.known, i);
    const int32_t expert = (int32_t)first + i;
    if (context.on_gpu) {
      NBK_TRY(pack_on_gpu(&context, &desc, expert, &own, self.part));
    } else {
      nbk_stack_cpu(&desc, expert, &own, self.part);
    }
  }
  return NBK_OK;
}
