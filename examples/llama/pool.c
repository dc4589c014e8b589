#include "examples/llama/pool.h"

#include <stdlib.h>
#include <string.h>

#include "examples/llama/error.h"

struct llama_block {
  nbk_tensor tensor;
  struct llama_block *next;
};

static void move_first(struct llama_block **to, struct llama_block **from) {
  struct llama_block *block = *from;
  *from = block->next;
  block->next = *to;
  *to = block;
}

static bool fits(const nbk_view *view, nbk_dtype dtype, nbk_device device, int32_t rank,
                 const int64_t *shape) {
  return view->dtype == dtype && view->device.kind == device.kind &&
         view->device.index == device.index && view->rank == rank &&
         memcmp(view->shape, shape, (size_t)rank * sizeof *shape) == 0;
}

bool llama_allocate(llama_pool *pool, nbk_view *out, nbk_dtype dtype, nbk_device device,
                    int32_t rank, const int64_t *shape) {
  struct llama_block **spare = &pool->spares;
  while (*spare && !fits(&(*spare)->tensor.view, dtype, device, rank, shape))
    spare = &(*spare)->next;
  if (*spare) {
    move_first(&pool->blocks, spare);
  } else {
    struct llama_block *block = calloc(1, sizeof *block);
    if (!block) return FAIL("out of memory");
    move_first(&pool->blocks, &block);
    TRY_NBK(nbk_tensor_create(&pool->blocks->tensor, dtype, device, rank, shape, NULL));
  }
  *out = pool->blocks->tensor.view;
  return true;
}

bool llama_allocate_padded(llama_pool *pool, nbk_view *view, nbk_device device) {
  nbk_view padded = *view;
  const int64_t columns = view->shape[1];
  if (nbk_dtype_bits(view->dtype) == 4) padded.shape[1] += columns % 2;
  TRY(llama_allocate(pool, view, padded.dtype, device, padded.rank, padded.shape));
  view->shape[1] = columns;
  return true;
}

void *llama_allocate_array(llama_pool *pool, int64_t count, int64_t item_bytes) {
  nbk_view bytes;
  if (!ALLOCATE(pool, &bytes, NBK_U8, nbk_cpu(), count, item_bytes)) return NULL;
  return memset(bytes.data, 0, (size_t)nbk_view_bytes(&bytes));
}

void llama_pool_move(llama_pool *to, llama_pool *from) {
  while (from->blocks) move_first(&to->blocks, &from->blocks);
  while (from->spares) move_first(&to->blocks, &from->spares);
}

void llama_pool_recycle(llama_pool *pool) {
  while (pool->blocks) move_first(&pool->spares, &pool->blocks);
}

void llama_pool_free(llama_pool *pool) {
  llama_pool_recycle(pool);
  while (pool->spares) {
    struct llama_block *block = pool->spares;
    pool->spares = block->next;
    nbk_tensor_destroy(&block->tensor);
    free(block);
  }
}
