// The model on its device. model.c makes and runs it, and forward.c has the pass itself.
#ifndef EXAMPLES_LLAMA_MODEL_H
#define EXAMPLES_LLAMA_MODEL_H

#include "examples/llama/error.h"
#include "examples/llama/memory.h"
#include "examples/llama/pass.h"
#include "examples/llama/weights.h"

// The layers that share a page table.
typedef struct llama_table {
  int64_t window;  // 0 if every token of a request stays in view.
  int64_t pages;
} llama_table;

// The graphs of one batch size and choice: one for each of model.c's bounds, and then one for any
// lengths. Those that no pass would take are NULL.
enum { LLAMA_BOUNDS = 3 };
typedef void *llama_graphs[LLAMA_BOUNDS + 1];

typedef struct llama_model {
  llama_config config;    // With this rank's heads and MLP width.
  llama_options options;  // With the defaults filled in.
  bool has_failed;
  int64_t max_pages;  // Of one request.
  llama_table tables[LLAMA_MAX_TABLES];
  int table_count;
  uint8_t table_of[LLAMA_MAX_LAYERS];
  llama_pool pool;
  nbk_exec exec;
  void (*mark)(void *stream);  // NULL but in llama_requeue.
  llama_weights weights;
  llama_memory *memories;     // For each layer.
  llama_graphs (*graphs)[2];  // By batch size less one, and by choice. NULL on the CPU.
  nbk_view ropes[2];          // Of local and of global layers, as llama_rope_table writes them.

  // Each has a row for each token, and columns for the widest layer. Those not needed are zeroed.
  nbk_view hidden, projected, mixed, gated, logits;
  nbk_view absorbed;  // MLA's queries in the latent space.
  nbk_view expanded;  // Its queries before that, and then attention's result.
  nbk_view up;        // Of an unpaired layer.
  nbk_view both;      // The sum of an MLP and the experts beside it.
  nbk_view router_logits, expert_weights;
  nbk_view expert_ids;  // [layers, chunk, top k]
  nbk_view partial;     // A branch's result in f32, or with a team this rank's term of it.

  // A step makes one copy each way. The inputs are llama_inputs, and the results are the status
  // word and then the tokens.
  nbk_view inputs, host_inputs;
  nbk_view results, host_results;
  const int32_t *chosen;  // [llama_max_outputs], in host_results.
} llama_model;

// Takes a model that is zeroed but for its config and options. Close it after a failure too.
bool llama_model_open(llama_model *model, const llama_source *source);
void llama_model_close(llama_model *model);

// Runs a pass on `host_inputs`, and waits until `chosen` has a token for each output.
bool llama_model_run(const llama_model *model, llama_pass pass);

// The same work, with no graph and no wait.
bool llama_model_enqueue(const llama_model *model, llama_pass pass);

// Copies to the host the [layers, top k] experts behind an output of the pass that ran last.
bool llama_model_experts(const llama_model *model, llama_pass pass, int64_t output, int32_t *out);

// Queues a pass. The launches of a decode depend on `pass` alone, so they can be captured.
bool llama_forward(const llama_model *model, llama_pass pass);

// The workspace that is enough for every pass.
bool llama_forward_workspace(const llama_model *model, uint64_t *bytes);

#endif  // EXAMPLES_LLAMA_MODEL_H
