// Memory that is freed all at once, so that the rest of the engine holds only views.
#ifndef EXAMPLES_LLAMA_POOL_H
#define EXAMPLES_LLAMA_POOL_H

#include <nibkern.h>

// A zeroed pool is empty.
typedef struct llama_pool {
  struct llama_block *blocks;
  struct llama_block *spares;
} llama_pool;

bool llama_allocate(llama_pool *pool, nbk_view *out, nbk_dtype dtype, nbk_device device,
                    int32_t rank, const int64_t *shape);

#define ALLOCATE(pool, out, dtype, device, ...)                                                \
  llama_allocate(pool, out, dtype, device, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
                 (int64_t[]){__VA_ARGS__})

// Gives new memory to a view that has its format and shape. Rows of 4-bit elements start at bytes.
bool llama_allocate_padded(llama_pool *pool, nbk_view *view, nbk_device device);

// Zeroed host memory, or NULL on failure.
void *llama_allocate_array(llama_pool *pool, int64_t count, int64_t item_bytes);

// Gives all that `from` holds to `to`.
void llama_pool_move(llama_pool *to, llama_pool *from);

// Lets later allocations of the same format and shape take the pool's memory again. Work on one
// stream may do that without waiting, where freeing would wait for the device.
void llama_pool_recycle(llama_pool *pool);

void llama_pool_free(llama_pool *pool);

#endif  // EXAMPLES_LLAMA_POOL_H
