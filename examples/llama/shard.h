// Which part of the model each rank has, and how that gets there from rank 0.
#ifndef EXAMPLES_LLAMA_SHARD_H
#define EXAMPLES_LLAMA_SHARD_H

#include "examples/llama/config.h"
#include "examples/llama/convert.h"
#include "examples/llama/team.h"

// The indices of each kind that must stay together on one rank.
typedef struct llama_units {
  int64_t query;
  int64_t kv;
  int64_t mlp;
} llama_units;

llama_units llama_units_of(const llama_config *config, int32_t ranks);

// Leaves in `config` this rank's heads, KV heads and MLP width, or refuses the count of ranks.
bool llama_shard_config(llama_config *config, const llama_team *team);

// The first expert of a rank, or with rank == ranks the count of all. They are divided as the rows
// of a tensor are, with a unit of 1.
static inline int64_t llama_first_expert(int64_t experts, int32_t rank, int32_t ranks) {
  return nbk_div_ceil(rank * experts, ranks);
}

// Gives every rank the host memory of rank 0. This blocks.
bool llama_share_bytes(const llama_placement *place, const llama_team *team, void *data,
                       int64_t bytes);

// Replaces the whole tensor, which only rank 0 has, by this rank's shard on its device. With a unit
// of 0 every rank gets all of it. This blocks.
bool llama_take_shard(const llama_placement *place, const llama_team *team, nbk_quantized *tensor,
                      int32_t axis, int64_t unit);

// The same for a matrix that one rank gets whole. The others get none of its rows.
bool llama_send_matrix(const llama_placement *place, const llama_team *team, nbk_quantized *matrix,
                       int32_t owner);

#endif  // EXAMPLES_LLAMA_SHARD_H
