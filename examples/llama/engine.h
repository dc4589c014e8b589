// Generates tokens from a model, for requests that join and leave a running batch.
// A request's logits have the same bits however its prompt is cut and whatever else is in the
// batch, with any number of ranks. One thread uses an engine.
#ifndef EXAMPLES_LLAMA_ENGINE_H
#define EXAMPLES_LLAMA_ENGINE_H

#include "examples/llama/config.h"
#include "examples/llama/error.h"
#include "examples/llama/options.h"
#include "examples/llama/source.h"

typedef struct llama_engine llama_engine;

typedef struct llama_request {
  const int32_t *prompt;  // Copied on submission.
  int64_t prompt_length;
  int64_t steps;      // Tokens to generate.
  float temperature;  // 0 is greedy.
  float top_p;        // 0 and 1 keep every token.
  int32_t top_k;      // 0 keeps every token.
  int64_t seed;
} llama_request;

typedef struct llama_output {
  int64_t request;
  int32_t token;
  bool finished;  // The request has left, and its pages are free.
} llama_output;

// Loads the weights, which must be finite in the activations' format, and makes every buffer and
// graph that the engine will use.
bool llama_open(llama_engine **out, const llama_config *config, const llama_source *source,
                const llama_options *options);

// NULL is allowed.
void llama_close(llama_engine *engine);

// True if the request is valid but must wait until others leave.
bool llama_must_wait(const llama_engine *engine, const llama_request *request);

// Reserves the pages for all of a request's tokens, or in a layer with a window for those in view,
// so that it never runs out. Ids count from 0.
bool llama_submit(llama_engine *engine, const llama_request *request, int64_t *id);

// Does nothing for a request that has left.
void llama_cancel(llama_engine *engine, int64_t id);

// The requests that have not left.
int64_t llama_active(const llama_engine *engine);

// Runs one token of every request that is past its prompt, and fills the rest of the options'
// `chunk` with prompts, oldest first. `outputs` has room for llama_max_outputs; a prompt gives one
// when it ends. Each right guess gives its request one more, after the others. A NaN among the
// logits is a failure. After a failure the engine can only be closed.
bool llama_step(llama_engine *engine, llama_output *outputs, int64_t *count);

// Makes a request go on from `token` instead of the one that it was last given, as when scoring a
// text or following a grammar.
bool llama_replace_token(llama_engine *engine, int64_t id, int32_t token);

// Copies to the host the logits behind outputs[index] of the last step.
bool llama_read_logits(const llama_engine *engine, int64_t index, float *out);

// Copies to the host the experts that the token before outputs[index] took: [layers, top k], best
// first, and -1 in a layer that has none.
bool llama_read_experts(const llama_engine *engine, int64_t index, int32_t *out);

// For a profiler to capture: queues the last step again on `stream`, and calls `mark` before each
// layer and after the last. Running that work advances recurrent states once more.
bool llama_requeue(const llama_engine *engine, void *stream, void (*mark)(void *stream));

#endif  // EXAMPLES_LLAMA_ENGINE_H
