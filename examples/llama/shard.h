// Which part of the model each rank has, and how that gets there from rank 0.
#ifndef EXAMPLES_LLAMA_SHARD_H
#define EXAMPLES_LLAMA_SHARD_H

#include "examples/llama/config.h"
#include "examples/llama/convert.h"
#include "examples/llama/team.h"

// The query heads that must stay together on one rank, and the same of an MLP's width.
int64_t llama_query_unit(llama_heads heads, int32_t ranks);
int64_t llama_mlp_unit(const llama_config *config, int32_t ranks);

// The rows of a delta net's Q, K and V. Each is divided by K head, and has so many rows for one.
typedef struct llama_sections {
  int64_t heads;
  int64_t rows[3];
} llama_sections;

// Leaves in `config` this rank's heads of each kind and its MLP width, or refuses the count of
// ranks.
bool llama_shard_config(llama_config *config, const llama_team *team);

// The first expert of a rank, or with rank == ranks the count of all. They are divided as the rows
// of a tensor are, with a unit of 1.
static inline int64_t llama_first_expert(int64_t experts, int32_t rank, int32_t ranks) {
  return nbk_div_ceil(rank * experts, ranks);
}

static inline int64_t llama_share_of(int64_t count, int32_t rank, int32_t ranks) {
  return llama_first_expert(count, rank + 1, ranks) - llama_first_expert(count, rank, ranks);
}

// Gives every rank the host memory of rank 0. This blocks.
bool llama_share_bytes(const llama_placement *place, const llama_team *team, void *data,
                       int64_t bytes);

// Replaces the whole tensor, which only rank 0 has, by this rank's shard on its device. With a unit
// of 0 every rank gets all of it. This blocks.
bool llama_take_shard(const llama_placement *place, const llama_team *team, nbk_quantized *tensor,
                      int32_t axis, int64_t unit);

// The same for a tensor whose first axis has sections.
bool llama_take_sections(const llama_placement *place, const llama_team *team,
                         nbk_quantized *tensor, const llama_sections *sections);

// The same for a matrix that one rank gets whole. The others get none of its rows.
bool llama_send_matrix(const llama_placement *place, const llama_team *team, nbk_quantized *matrix,
                       int32_t owner);

#endif  // EXAMPLES_LLAMA_SHARD_H
