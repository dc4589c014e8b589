// Finds the form in which a layer's experts are stored, and loads them.
#include "examples/llama/experts.h"

#include <stdio.h>

#include "examples/llama/error.h"
#include "examples/llama/shard.h"
#include "examples/llama/stack.h"

typedef struct form {
  llama_expert_layout layout;
  const char *gate;  // NULL if `up` has the gate's rows too, and is one tensor for all experts.
  const char *up;
  const char *down;
  bool is_transposed;
} form;

// A layout's first form is assumed if none is found.
static const form forms[] = {
    {LLAMA_EXPERTS_APART_OR_JOINED, "gate_proj.weight", "up_proj.weight", "down_proj.weight",
     false},
    {LLAMA_EXPERTS_APART_OR_JOINED, "w1.weight", "w3.weight", "w2.weight", false},
    {LLAMA_EXPERTS_APART_OR_JOINED, NULL, "gate_up_proj", "down_proj", false},
    // nbk_model gives MXFP4's blocks and scales these names.
    {LLAMA_EXPERTS_INTERLEAVED, NULL, "gate_up_proj.weight", "down_proj.weight", false},
    {LLAMA_EXPERTS_INTERLEAVED, NULL, "gate_up_proj", "down_proj", true}};

// The second is Mixtral's, which transformers renames to the first.
static const char *const blocks[] = {"mlp", "block_sparse_moe"};

// Indices into those two lists.
typedef struct storage {
  int32_t form;
  int32_t block;
} storage;

typedef struct module_name {
  char text[80];
} module_name;

static module_name name_in_block(const char *prefix, storage stored, const char *name) {
  module_name out;
  snprintf(out.text, sizeof out.text, "%s%s.%s", prefix, blocks[stored.block], name);
  return out;
}

static bool is_stored(const llama_loader *loader, storage stored) {
  const llama_source *source = loader->source;
  const module_name module = name_in_block(loader->prefix, stored, "experts");
  const form *as = &forms[stored.form];
  char name[LLAMA_NAME_BYTES];
  llama_name_expert(name, &(llama_expert_matrices){module.text, as->down, .is_stacked = !as->gate},
                    0);
  return source && source->has && source->has(source->context, name);
}

static storage find_storage(const llama_loader *loader, llama_expert_layout layout) {
  storage assumed = {-1, 0};
  for (storage at = {0}; at.form < (int32_t)(sizeof forms / sizeof *forms); ++at.form) {
    if (forms[at.form].layout != layout) continue;
    if (assumed.form < 0) assumed.form = at.form;
    for (at.block = 0; at.block < (int32_t)(sizeof blocks / sizeof *blocks); ++at.block) {
      if (is_stored(loader, at)) return at;
    }
  }
  return assumed;
}

static bool share_storage(const llama_loader *loader, storage *stored) {
  const llama_team *team = loader->team;
  return !team || llama_share_bytes(loader->place, team, stored, sizeof *stored) ||
         FAIL("%sexperts among %d ranks: %s", loader->prefix, team->ranks, llama_error());
}

// Rounding a router would change which experts a token takes, and save almost nothing.
static bool load_router(const llama_loader *loader, llama_linear *out, const llama_config *config,
                        storage stored) {
  const llama_expert_config *experts = &config->experts;
  const char *name = experts->layout == LLAMA_EXPERTS_INTERLEAVED ? "router" : "gate";
  llama_loader as_stored = *loader;
  as_stored.format = NBK_DTYPE_NONE;
  return llama_load_linear(
      &as_stored, out, name_in_block("", stored, name).text,
      (llama_modules){.rows = {experts->count}, config->width, experts->has_biases});
}

static bool load_stacks(const llama_loader *loader, llama_experts *out, const llama_config *config,
                        storage stored) {
  const llama_expert_config *experts = &config->experts;
  const module_name module = name_in_block(loader->prefix, stored, "experts");
  const form *as = &forms[stored.form];
  llama_expert_matrices from = {.module = module.text,
                                .name = as->gate,
                                .is_stacked = !as->gate,
                                .is_transposed = as->is_transposed,
                                .part = NBK_STACK_GATE,
                                .experts = experts->count,
                                .rows = experts->width,
                                .columns = config->width};
  if (as->gate) {
    TRY(llama_load_stack(loader, &out->up, &from));
    from.part = NBK_STACK_UP;
  } else {
    from.part = as->layout == LLAMA_EXPERTS_INTERLEAVED ? NBK_STACK_INTERLEAVED : NBK_STACK_JOINED;
    from.rows *= 2;
  }
  from.name = as->up;
  TRY(llama_load_stack(loader, &out->up, &from));
  from.name = as->down;
  from.part = NBK_STACK_WHOLE;
  from.rows = config->width;
  from.columns = experts->width;
  return llama_load_stack(loader, &out->down, &from);
}

// Those of the gate and up are one tensor, in the order of a stack's rows.
static bool load_biases(const llama_loader *loader, llama_experts *out, const llama_config *config,
                        storage stored) {
  const int64_t count = config->experts.count;
  const int64_t width = config->experts.width;
  const bool is_interleaved = config->experts.layout == LLAMA_EXPERTS_INTERLEAVED;
  const int64_t step = is_interleaved ? 2 : 1;
  nbk_view both;
  TRY(llama_load_vectors(loader, &both, name_in_block("", stored, "experts.gate_up_proj_bias").text,
                         (llama_vectors){{count, 2 * width}, .unit = 1}));
  TRY_NBK(nbk_view_slice(&out->gate_bias, &both, 1, 0, width, step));
  TRY_NBK(nbk_view_slice(&out->up_bias, &both, 1, is_interleaved ? 1 : width, width, step));
  return llama_load_vectors(loader, &out->down_bias,
                            name_in_block("", stored, "experts.down_proj_bias").text,
                            (llama_vectors){{count, config->width}, .unit = 1});
}

bool llama_load_experts(const llama_loader *loader, llama_experts *out,
                        const llama_config *config) {
  storage stored = find_storage(loader, config->experts.layout);
  if (stored.form < 0) return FAIL("the experts' layout is %d", (int)config->experts.layout);
  return share_storage(loader, &stored) && load_router(loader, &out->router, config, stored) &&
         load_stacks(loader, out, config, stored) &&
         (!config->experts.has_biases || load_biases(loader, out, config, stored));
}
