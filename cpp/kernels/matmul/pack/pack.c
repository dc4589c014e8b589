#include <inttypes.h>
#include <nibkern/kernels/matmul/pack/pack.h>

#include "cpp/kernels/common/weight/label.h"
#include "cpp/kernels/matmul/pack/plan.h"

enum { FIRST_OPTIONS_SIZE = 8 };

static nbk_status begin_packing(const char *op, const nbk_quantized *in,
                                const nbk_weight_pack_options *options,
                                nbk_quantized_parts *quantized, nbk_weight_desc *desc) {
  nbk_weight_pack_options known;
  NBK_TRY(nbk_read_flagged(op, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known,
                           NBK_PACK_MANY_ROWS));
  NBK_TRY(nbk_read_packable(op, in, quantized));
  NBK_TRY(nbk_init_weight_desc(op, &quantized->known, false, desc));
  if (known.flags & NBK_PACK_MANY_ROWS) nbk_suit_many_rows(&desc->layout);
  return NBK_OK;
}

static int64_t packed_bytes(const nbk_weight_desc *desc, bool on_gpu) {
  if (!on_gpu) return nbk_cpu_packed_bytes(&desc->views);
  return nbk_find_sections(&desc->layout, desc->views.codes.shape[1]).end;
}

nbk_status nbk_weight_packed_size(uint64_t *bytes, const nbk_quantized *in, nbk_device device,
                                  const nbk_weight_pack_options *options) {
  NBK_REQUIRE_POINTER(__func__, bytes);
  NBK_TRY(nbk_check_device(__func__, "device", device));
  nbk_quantized_parts quantized;
  nbk_weight_desc desc;
  NBK_TRY(begin_packing(__func__, in, options, &quantized, &desc));
  // Either back end may pack into pinned memory.
  const int64_t on_cpu = device.kind == NBK_DEVICE_CUDA ? 0 : packed_bytes(&desc, false);
  const int64_t on_gpu = device.kind == NBK_DEVICE_CPU ? 0 : packed_bytes(&desc, true);
  *bytes = (uint64_t)(on_cpu > on_gpu ? on_cpu : on_gpu) + NBK_BUFFER_ALIGNMENT;
  return NBK_OK;
}

nbk_status nbk_check_buffer(const char *op, const nbk_view *buffer) {
  if (buffer->dtype == NBK_U8 && nbk_view_is_contiguous(buffer)) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "buffer is %s with strides %s, and must be contiguous u8",
                  nbk_dtype_name(buffer->dtype), nbk_list_text(buffer->strides, buffer->rank).text);
}

nbk_status nbk_take_buffer(const char *op, const char *what, const nbk_view *buffer, int64_t bytes,
                           bool on_gpu, nbk_weight_desc *desc) {
  if (nbk_view_count(buffer) < bytes + NBK_BUFFER_ALIGNMENT) {
    return NBK_FAIL(NBK_INVALID, op, "buffer has %" PRId64 " bytes, and this %s needs %" PRId64,
                    nbk_view_count(buffer), what, bytes + NBK_BUFFER_ALIGNMENT);
  }
  uint8_t *first = (uint8_t *)buffer->data + buffer->offset;
  desc->home = on_gpu ? NBK_HOME_GPU_BUFFER : NBK_HOME_CPU_BUFFER;
  return nbk_view_init(&desc->buffer, first + nbk_bytes_before_packed((uintptr_t)first, on_gpu),
                       NBK_U8, buffer->device, 1, &bytes, NULL);
}

static nbk_status place_gpu_views(nbk_weight_desc *desc) {
  nbk_quantized *views = &desc->views;
  const nbk_sections at = nbk_find_sections(&desc->layout, views->codes.shape[1]);
  uint8_t *buffer = desc->buffer.data;
  const nbk_device device = desc->buffer.device;
  if (views->tensor_scale.dtype) {
    NBK_TRY(nbk_view_init(&views->tensor_scale, buffer + at.tensor_scale, NBK_F32, device, 0, NULL,
                          NULL));
  }
  if (!views->table.dtype) return NBK_OK;
  return nbk_view_init(&views->table, buffer + at.table, NBK_F32, device, 1, views->table.shape,
                       NULL);
}

// A bad group index is recorded as a tensor scale of NaN.
static void set_gpu_formats(nbk_quantized *views) {
  if (views->tensor_scale.dtype || views->group_index.dtype) views->tensor_scale.dtype = NBK_F32;
  if (views->table.dtype) views->table.dtype = NBK_F32;
}

static nbk_status pack_on_gpu(const nbk_launch_context *context, nbk_pack_plan *plan,
                              nbk_weight_desc *desc) {
  set_gpu_formats(&desc->views);
  NBK_TRY(place_gpu_views(desc));
  if (plan->in.rows == 0) return NBK_OK;
  plan->layout = desc->layout;
  NBK_TRY(nbk_find_matrix(context, "out", desc, &plan->out));
  return nbk_pack_cuda(plan, context);
}

nbk_status nbk_weight_pack(const nbk_exec *exec, nbk_weight *out, const nbk_view *buffer,
                           const nbk_quantized *in, const nbk_weight_pack_options *options) {
  NBK_REQUIRE_POINTER(__func__, out);
  nbk_quantized_parts quantized;
  nbk_weight_desc desc;
  NBK_TRY(begin_packing(__func__, in, options, &quantized, &desc));
  nbk_operands operands = {.op = __func__};
  NBK_TRY(nbk_add_view(&operands, "buffer", buffer, true));
  NBK_TRY(nbk_check_buffer(__func__, buffer));
  quantized.parts[NBK_PART_PLAIN].name = NULL;
  nbk_pack_plan plan = {0};
  nbk_launch_context context;
  NBK_TRY(nbk_plan_quantized(&operands, exec, &quantized, 0, &plan.in, &context));
  NBK_TRY(nbk_take_buffer(__func__, "matrix", buffer, packed_bytes(&desc, context.on_gpu),
                          context.on_gpu, &desc));
  NBK_TRY(context.on_gpu ? pack_on_gpu(&context, &plan, &desc)
                         : nbk_pack_cpu(__func__, &plan.in, &desc));
  nbk_seal_weight(out, &desc);
  return NBK_OK;
}

_Static_assert(sizeof(nbk_weight_label) == NBK_LABEL_WORDS * sizeof(uint64_t), "a whole label");

nbk_status nbk_weight_get_label(nbk_weight_label *out, const nbk_weight *weight,
                                const nbk_view *buffer) {
  NBK_REQUIRE_POINTER(__func__, out);
  nbk_weight_desc desc;
  NBK_TRY(nbk_open_weight(__func__, "weight", weight, &desc));
  if (desc.home == NBK_HOME_IN_PLACE)
    return NBK_FAIL(NBK_INVALID, __func__,
                    "weight is used in place; only a packed one has a label");
  NBK_TRY(nbk_check_view(__func__, "buffer", buffer));
  NBK_TRY(nbk_check_buffer(__func__, buffer));
  return nbk_write_label(__func__, &desc, buffer, (nbk_label_counts){0}, out->opaque);
}

nbk_status nbk_weight_packed_label(nbk_weight_label *out, const nbk_quantized *in,
                                   nbk_device device, const nbk_weight_pack_options *options) {
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_TRY(nbk_check_device(__func__, "device", device));
  if (device.kind == NBK_DEVICE_PINNED) {
    return NBK_FAIL(NBK_UNSUPPORTED, __func__,
                    "either back end may pack into pinned memory; use nbk_weight_get_label");
  }
  nbk_quantized_parts quantized;
  nbk_weight_desc desc;
  NBK_TRY(begin_packing(__func__, in, options, &quantized, &desc));
  const bool on_gpu = device.kind == NBK_DEVICE_CUDA;
  desc.home = on_gpu ? NBK_HOME_GPU_BUFFER : NBK_HOME_CPU_BUFFER;
  desc.buffer = (nbk_view){.device = device, .shape = {packed_bytes(&desc, on_gpu)}};
  if (on_gpu) set_gpu_formats(&desc.views);
  return nbk_write_label(__func__, &desc, NULL, (nbk_label_counts){0}, out->opaque);
}

nbk_status nbk_weight_attach(nbk_weight *out, const nbk_view *buffer,
                             const nbk_weight_label *label) {
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_REQUIRE_POINTER(__func__, label);
  NBK_TRY(nbk_check_view(__func__, "buffer", buffer));
  NBK_TRY(nbk_check_buffer(__func__, buffer));
  nbk_weight_desc desc;
  nbk_label_counts counts;
  NBK_TRY(nbk_read_label(__func__, label->opaque, false, buffer, &desc, &counts));
  if (desc.home == NBK_HOME_GPU_BUFFER) {
    NBK_TRY(place_gpu_views(&desc));
  } else {
    nbk_cpu_place_views(&desc);
  }
  nbk_seal_weight(out, &desc);
  return NBK_OK;
}
