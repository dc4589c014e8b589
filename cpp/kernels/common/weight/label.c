// Writes a packed desc down without its addresses, and makes it again over another buffer.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier): for dl_iterate_phdr
#endif
#include <inttypes.h>
#include <link.h>
#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/kernels/common/weight/label.h"
#include "cpp/kernels/common/weight/seal.h"
#include "cpp/tensor/runtime.h"

typedef struct part_shape {
  nbk_dtype dtype;
  int32_t rank;
  int32_t shape[2];
} part_shape;

// Every build keeps the first two words, so that it can tell another's label from a damaged one.
typedef union label {
  struct {
    uint64_t checksum;
    uint64_t build;
    int64_t bytes;
    int64_t group[2];
    int32_t skipped;  // The buffer's bytes before the packed data.
    int32_t device_kind;
    int32_t architecture;
    nbk_home home;
    uint32_t flags;
    nbk_label_counts counts;
    nbk_weight_layout layout;
    part_shape parts[NBK_PARTS];
  };
  uint64_t words[NBK_LABEL_WORDS];
} label;

_Static_assert(sizeof(label) == NBK_LABEL_WORDS * sizeof(uint64_t), "the fields must fit");

static uint64_t checksum_of(const label *self) {
  return nbk_checksum(1, self->words + 1, NBK_LABEL_WORDS - 1);
}

static const char here;

static bool holds_this_code(const struct dl_phdr_info *object) {
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    const uintptr_t within = (uintptr_t)&here - object->dlpi_addr - segment->p_vaddr;
    if (segment->p_type == PT_LOAD && within < segment->p_memsz) return true;
  }
  return false;
}

static void find_build_id(const uint8_t *notes, const ElfW(Phdr) * segment, uint64_t *build) {
  const int64_t alignment = segment->p_align == 8 ? 8 : 4;
  ElfW(Nhdr) note;
  for (int64_t at = 0; (size_t)at + sizeof note <= segment->p_memsz;) {
    memcpy(&note, notes + at, sizeof note);
    const int64_t name = at + (int64_t)sizeof note;
    const int64_t id = nbk_round_up(name + note.n_namesz, alignment);
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 && note.n_descsz >= sizeof *build &&
        memcmp(notes + name, "GNU", 4) == 0)
      memcpy(build, notes + id, sizeof *build);
    at = nbk_round_up(id + note.n_descsz, alignment);
  }
}

static int visit_object(struct dl_phdr_info *object, size_t size, void *build) {
  (void)size;
  if (!holds_this_code(object)) return 0;
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    const uint8_t *start = (const uint8_t *)(object->dlpi_addr + segment->p_vaddr);
    if (segment->p_type == PT_NOTE) find_build_id(start, segment, build);
  }
  return 1;
}

// The linker's hash of the file that this code is in. Without one, an address stands for the
// process.
static uint64_t this_build(void) {
  uint64_t build = (uintptr_t)&here;
  dl_iterate_phdr(visit_object, &build);
  return build;
}

static nbk_status find_architecture(const char *op, nbk_device device, int32_t *architecture) {
  nbk_gpu gpu = {0};
  if (device.kind == NBK_DEVICE_CUDA)
    NBK_TRY(nbk_runtime_gpu((nbk_queue){op, NULL, device.index}, &gpu));
  *architecture = gpu.architecture;
  return NBK_OK;
}

static uintptr_t start_of(const nbk_view *buffer) {
  return (uintptr_t)buffer->data + (uintptr_t)buffer->offset;
}

static int32_t skipped_in(const nbk_view *buffer, nbk_home home) {
  return nbk_bytes_before_packed(start_of(buffer), home == NBK_HOME_GPU_BUFFER);
}

nbk_status nbk_write_label(const char *op, const nbk_weight_desc *desc, const nbk_view *buffer,
                           nbk_label_counts counts, uint64_t *words) {
  label self = {.words = {0}};
  if (buffer) {
    self.skipped = skipped_in(buffer, desc->home);
    if (start_of(buffer) + (uintptr_t)self.skipped != (uintptr_t)desc->buffer.data)
      return NBK_FAIL(NBK_INVALID, op, "buffer is not the one that holds the packed data");
  }
  NBK_TRY(find_architecture(op, desc->buffer.device, &self.architecture));
  self.build = this_build();
  self.bytes = desc->buffer.shape[0];
  memcpy(self.group, desc->views.group, sizeof self.group);
  self.device_kind = desc->buffer.device.kind;
  self.home = desc->home;
  self.flags = desc->views.flags;
  self.counts = counts;
  self.layout = desc->layout;
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    const nbk_view *view = nbk_view_of_part(&desc->views, i);
    part_shape *part = &self.parts[i];
    part->dtype = view->dtype;
    // The tensor scale's one element may come in any rank.
    part->rank = view->dtype && i != NBK_PART_TENSOR_SCALE ? view->rank : 0;
    for (int axis = 0; axis < part->rank; ++axis) part->shape[axis] = (int32_t)view->shape[axis];
  }
  self.checksum = checksum_of(&self);
  memcpy(words, self.words, sizeof self);
  return NBK_OK;
}

static const char *memory_name(int32_t kind) {
  if (kind == NBK_DEVICE_CUDA) return "a GPU's memory";
  return kind == NBK_DEVICE_PINNED ? "pinned memory" : "host memory";
}

static nbk_status check_place(const char *op, const label *self, const nbk_view *buffer) {
  const int32_t kind = buffer->device.kind;
  if (self->home == NBK_HOME_CPU_BUFFER ? kind == NBK_DEVICE_CUDA : kind != self->device_kind) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "buffer is in %s, and was packed in %s; move it back, or pack again",
                    memory_name(kind), memory_name(self->device_kind));
  }
  int32_t architecture;
  NBK_TRY(find_architecture(op, buffer->device, &architecture));
  if (architecture != self->architecture) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "buffer is on sm_%d, and was packed on sm_%d; pack again",
                    architecture, self->architecture);
  }
  if (nbk_view_count(buffer) < self->skipped + self->bytes) {
    return NBK_FAIL(NBK_INVALID, op, "buffer has %" PRId64 " bytes, and the label needs %" PRId64,
                    nbk_view_count(buffer), self->skipped + self->bytes);
  }
  if (skipped_in(buffer, self->home) == self->skipped) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op,
                  "buffer starts %d bytes before an aligned address, and the original %d; a copy "
                  "must be aligned alike",
                  skipped_in(buffer, self->home), self->skipped);
}

nbk_status nbk_read_label(const char *op, const uint64_t *words, bool is_stack,
                          const nbk_view *buffer, nbk_weight_desc *desc, nbk_label_counts *counts) {
  label self;
  memcpy(self.words, words, sizeof self);
  if (self.checksum != checksum_of(&self))
    return NBK_FAIL(NBK_INVALID, op, "label was changed, or not made by this library");
  if (self.build != this_build())
    return NBK_FAIL(NBK_UNSUPPORTED, op, "label is from another build of nibkern; pack again");
  if (is_stack != (self.counts.experts > 0))
    return NBK_FAIL(NBK_INVALID, op, "label is that of a %s", is_stack ? "weight" : "stack");
  NBK_TRY(check_place(op, &self, buffer));
  memset(desc, 0, sizeof *desc);
  desc->views.struct_size = sizeof desc->views;
  desc->views.flags = self.flags;
  memcpy(desc->views.group, self.group, sizeof self.group);
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    const part_shape *part = &self.parts[i];
    if (!part->dtype) continue;
    *(nbk_view *)nbk_view_of_part(&desc->views, i) =
        (nbk_view){.dtype = part->dtype,
                   .device = buffer->device,
                   .rank = part->rank,
                   .shape = {part->shape[0], part->shape[1]}};
  }
  desc->layout = self.layout;
  desc->home = self.home;
  *counts = self.counts;
  uint8_t *data = (uint8_t *)buffer->data + buffer->offset + self.skipped;
  return nbk_view_init(&desc->buffer, data, NBK_U8, buffer->device, 1, &self.bytes, NULL);
}
