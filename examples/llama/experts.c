// Finds the form in which a layer's experts are stored, and loads them.
#include "examples/llama/experts.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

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

// The second is Mixtral's, which transformers renames to the first. The last is Gemma 4's.
static const char *const blocks[] = {"mlp.", "block_sparse_moe.", ""};

// Indices into those two lists.
typedef struct storage {
  int32_t form;
  int32_t block;
  int32_t is_shared_alike;  // The shared expert fits the others' stacks.
} storage;

typedef struct module_name {
  char text[80];
} module_name;

static module_name name_in_block(const char *prefix, storage stored, const char *name) {
  module_name out;
  snprintf(out.text, sizeof out.text, "%s%s%s", prefix, blocks[stored.block], name);
  return out;
}

static module_name shared_module(const llama_loader *loader, const llama_expert_config *experts,
                                 storage stored) {
  return name_in_block(loader->prefix, stored,
                       experts->has_shared_gate ? "shared_expert" : "shared_experts");
}

static void name_first_expert(char out[LLAMA_NAME_BYTES], const llama_loader *loader,
                              storage stored, const char *matrix) {
  const module_name module = name_in_block(loader->prefix, stored, "experts");
  llama_name_expert(
      out, &(llama_expert_matrices){module.text, matrix, .is_stacked = !forms[stored.form].gate},
      0);
}

static bool is_stored(const llama_loader *loader, storage stored) {
  const llama_source *source = loader->source;
  char name[LLAMA_NAME_BYTES];
  name_first_expert(name, loader, stored, forms[stored.form].down);
  return source && source->has && source->has(source->context, name);
}

// Many quantized checkpoints leave the shared expert plain.
static bool is_shared_alike(const llama_loader *loader, const llama_expert_config *experts,
                            storage stored) {
  const llama_source *source = loader->source;
  const char *const own[] = {forms[0].up, forms[0].down};
  const char *const others[] = {forms[stored.form].up, forms[stored.form].down};
  bool is_alike = experts->shared_width == experts->width;
  for (int i = 0; is_alike && source && source->scheme && i < 2; ++i) {
    char shared[LLAMA_NAME_BYTES], routed[LLAMA_NAME_BYTES];
    snprintf(shared, sizeof shared, "%s.%s", shared_module(loader, experts, stored).text, own[i]);
    name_first_expert(routed, loader, stored, others[i]);
    is_alike = strcmp(source->scheme(source->context, shared),
                      source->scheme(source->context, routed)) == 0;
  }
  return is_alike;
}

static storage find_storage(const llama_loader *loader, llama_expert_layout layout) {
  storage assumed = {.form = -1};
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
static bool load_router(const llama_loader *loader, llama_experts *out, const llama_config *config,
                        storage stored) {
  const llama_expert_config *experts = &config->experts;
  const char *name = experts->layout == LLAMA_EXPERTS_INTERLEAVED ? "router" : "gate";
  const module_name router = name_in_block("", stored, name);
  const llama_modules modules = {
      .count = 1 + experts->has_shared_gate,
      .names = {experts->beside_mlp ? "router.proj" : router.text, "mlp.shared_expert_gate"},
      .rows = {experts->count, 1},
      .columns = config->width,
      .has_bias = experts->has_biases};
  const llama_vectors for_each = {.extents = {experts->count}};
  llama_loader as_stored = *loader;
  as_stored.format = NBK_DTYPE_NONE;
  TRY(llama_load_projection(&as_stored, &out->router, &modules));
  if (experts->has_selection_bias) {
    TRY(llama_load_vectors(loader, &out->selection_bias, "mlp.gate.e_score_correction_bias",
                           for_each));
  }
  if (!experts->beside_mlp) return true;
  const llama_vectors norm = {{config->width}, .factor = 1 / sqrtf((float)config->width)};
  return llama_load_vectors(loader, &out->router_norm, "router.scale", norm) &&
         llama_load_vectors(loader, &out->scales, "router.per_expert_scale", for_each);
}

// `from` has the module, and the shape of a gate.
static bool load_stacks(const llama_loader *loader, llama_stacks *out, const form *as,
                        llama_expert_matrices from) {
  const int64_t expert_width = from.rows;
  from.name = as->gate;
  from.is_stacked = !as->gate;
  from.is_transposed = as->is_transposed;
  from.part = NBK_STACK_GATE;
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
  from.rows = from.columns;
  from.columns = expert_width;
  return llama_load_stack(loader, &out->down, &from);
}

static bool load_matrices(const llama_loader *loader, llama_experts *out,
                          const llama_config *config, storage stored) {
  const llama_expert_config *experts = &config->experts;
  const module_name routed = name_in_block(loader->prefix, stored, "experts");
  const module_name shared = shared_module(loader, experts, stored);
  TRY(load_stacks(loader, &out->stacks, &forms[stored.form],
                  (llama_expert_matrices){routed.text, .experts = experts->count, experts->width,
                                          config->width, .leaves_room = stored.is_shared_alike}));
  out->ends_in_shared = stored.is_shared_alike && (!loader->team || loader->team->rank == 0);
  return experts->shared_width == 0 ||
         load_stacks(loader, stored.is_shared_alike ? &out->stacks : &out->shared, forms,
                     (llama_expert_matrices){shared.text, .experts = 1, experts->shared_width,
                                             config->width, .is_shared = true});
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
  stored.is_shared_alike = is_shared_alike(loader, &config->experts, stored);
  return share_storage(loader, &stored) && load_router(loader, out, config, stored) &&
         load_matrices(loader, out, config, stored) &&
         (!config->experts.has_biases || load_biases(loader, out, config, stored));
}
