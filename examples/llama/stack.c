#include "examples/llama/stack.h"

#include <stdio.h>

#include "examples/llama/error.h"
#include "examples/llama/finite.h"
#include "examples/llama/shard.h"
#include "examples/llama/slice.h"

typedef struct stacker {
  const llama_loader *loader;
  const llama_expert_matrices *from;
  nbk_stack *stack;
  int32_t rank, ranks;
  int64_t first, count;  // This rank's experts.
  llama_pool scratch;    // Recycled for each expert, so that the host need not wait for the device.
  nbk_view probes;       // [count, rows]
} stacker;

void llama_name_expert(char out[LLAMA_NAME_BYTES], const llama_expert_matrices *from,
                       int64_t expert) {
  char number[16] = "";
  if (!from->is_stacked && !from->is_shared) snprintf(number, sizeof number, "%d.", (int)expert);
  snprintf(out, LLAMA_NAME_BYTES, "%s.%s%s", from->module, number, from->name);
}

// Puts the name of an expert's matrix before the error.
static bool blame(const stacker *self, int64_t expert) {
  char name[LLAMA_NAME_BYTES];
  llama_name_expert(name, self->from, expert);
  return self->from->is_stacked ? FAIL("%s, expert %d: %s", name, (int)expert, llama_error())
                                : FAIL("%s: %s", name, llama_error());
}

static bool transpose(nbk_quantized *matrix) {
  for (int i = 0; i < LLAMA_PARTS_WITH_AXES; ++i) {
    nbk_view *part = nbk_quantized_part(matrix, i);
    if (nbk_view_is_present(part)) TRY_NBK(nbk_view_permute(part, part, (int32_t[]){1, 0}));
  }
  const int64_t rows = matrix->group[0];
  matrix->group[0] = matrix->group[1];
  matrix->group[1] = rows;
  return true;
}

static bool pack(const stacker *self, int64_t index, const nbk_quantized *matrix) {
  const llama_placement *place = self->loader->place;
  const nbk_stack_options options = {sizeof options, .part = self->from->part};
  if (self->stack->experts == 0) {
    const int64_t count = self->count + (self->from->leaves_room && self->rank == 0);
    uint64_t bytes;
    nbk_view buffer;
    TRY_NBK(nbk_stack_size(&bytes, count, matrix, place->device, &options));
    TRY(ALLOCATE(place->pool, &buffer, NBK_U8, place->device, (int64_t)bytes));
    TRY_NBK(nbk_stack_init(self->stack, &buffer, count, matrix, &options));
  }
  if (self->from->is_shared) index = self->stack->experts - 1;
  return succeeded(nbk_stack_pack(place->exec, self->stack, index, matrix, &options));
}

// A rank gets its experts whole, so it can quantize them itself.
static bool add_expert(stacker *self, int64_t expert, nbk_quantized stored) {
  llama_placement place = *self->loader->place;
  nbk_quantized matrix = stored;
  place.pool = &self->scratch;
  llama_pool_recycle(place.pool);
  if (self->loader->team) {
    const int32_t owner = (int32_t)(expert * self->ranks / self->from->experts);
    TRY(llama_send_matrix(&place, self->loader->team, &matrix, owner));
    if (owner != self->rank) return true;
  } else {
    TRY(llama_upload(&place, place.pool, &matrix, &stored, 1));
  }
  if (self->from->is_transposed) TRY(transpose(&matrix));
  TRY(llama_convert(&place, place.pool, &matrix, llama_scheme_of(self->loader)));
  const nbk_view probes = llama_view_at(self->probes, expert - self->first);
  return llama_probe_rows(&place, place.pool, &probes, &matrix) &&
         pack(self, expert - self->first, &matrix);
}

// The experts from `first` on that one stored tensor holds.
static bool add_tensor(stacker *self, int64_t first, int64_t count) {
  const llama_loader *loader = self->loader;
  const llama_expert_matrices *from = self->from;
  const int64_t shape[] = {count, from->is_transposed ? from->columns : from->rows,
                           from->is_transposed ? from->rows : from->columns};
  char name[LLAMA_NAME_BYTES];
  nbk_quantized tensor = {0};
  nbk_tensor backing = {0};
  llama_name_expert(name, from, first);
  bool ok = !loader->source || llama_read_tensor(loader, &tensor, &backing, name,
                                                 2 + from->is_stacked, shape + !from->is_stacked);
  for (int64_t expert = first; ok && expert < first + count; ++expert) {
    ok = add_expert(self, expert, from->is_stacked ? llama_matrix_at(tensor, expert) : tensor) ||
         blame(self, expert);
  }
  ok = ok && succeeded(nbk_synchronize(loader->place->device, loader->place->exec->stream));
  llama_release_tensor(loader, &backing, name);
  return ok;
}

static bool add_all(stacker *self, llama_pool *pool) {
  const llama_placement *place = self->loader->place;
  const llama_expert_matrices *from = self->from;
  const int64_t at_once = from->is_stacked ? from->experts : 1;
  int64_t index = 0;
  TRY(ALLOCATE(pool, &self->probes, NBK_F32, place->device, self->count, from->rows));
  for (int64_t first = 0; first < from->experts; first += at_once)
    TRY(add_tensor(self, first, at_once));
  return llama_check_probes(place, pool, &self->probes, &index) || blame(self, self->first + index);
}

bool llama_load_stack(const llama_loader *loader, nbk_stack *stack,
                      const llama_expert_matrices *from) {
  const llama_team *team = loader->team;
  stacker self = {loader, from, stack, .rank = team ? team->rank : 0,
                  .ranks = team ? team->ranks : 1};
  self.first = llama_first_expert(from->experts, self.rank, self.ranks);
  self.count = llama_share_of(from->experts, self.rank, self.ranks);
  llama_pool pool = {0};
  const bool ok = add_all(&self, &pool);
  llama_pool_move(&pool, &self.scratch);
  llama_drop_scratch(loader, &pool, ok);
  return ok;
}
