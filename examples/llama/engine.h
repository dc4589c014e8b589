// Generates tokens from a Llama-family model, for requests that join and leave a running batch.
// A request's logits have the same bits whatever else is in the batch, with up to two ranks. One
// thread uses an engine.
#ifndef EXAMPLES_LLAMA_ENGINE_H
#define EXAMPLES_LLAMA_ENGINE_H

#include "examples/llama/config.h"
#include "examples/llama/error.h"
#include "examples/llama/source.h"
#include "examples/llama/team.h"

enum { LLAMA_PAGE_SIZE = 16, LLAMA_MAX_BATCH = 1024 };

typedef struct llama_engine llama_engine;

// Zero chooses the default, except for max_batch and max_length.
typedef struct llama_options {
  nbk_device device;
  nbk_dtype weights;       // bf16, f16, f8_e4m3, i8 or i4. By default, as stored.
  nbk_dtype kv;            // bf16, f16, f8_e4m3, i8 or u4. By default, the activations' format.
  int64_t max_batch;       // Requests at once.
  int64_t max_length;      // A request's prompt and generated tokens.
  int64_t pages;           // Of the cache. By default, enough for a batch of the longest requests.
  int64_t chunk;           // Prompt tokens in one step. By default 256.
  bool no_overlap;         // Launches each kernel only once the one before has ended.
  const llama_team *team;  // Makes the engine one rank of several, and must outlive it.
  nbk_dtype activations;   // bf16 or f16. By default that of 16-bit `weights`, or the config's.
  nbk_dtype v;             // V's format in the cache, where it is not `kv`.
  nbk_dtype head;          // As `weights`, for the output head. By default the same, but i8 for i4.
  int64_t group_size;      // Of i4: a multiple of 16. By default 32, or 128 if symmetric.
  bool symmetric;          // i4 has no zero points.
} llama_options;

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

// Reserves the pages for all of a request's tokens, so that it never runs out. Ids count from 0.
bool llama_submit(llama_engine *engine, const llama_request *request, int64_t *id);

// Does nothing for a request that has left.
void llama_cancel(llama_engine *engine, int64_t id);

// The requests that have not left.
int64_t llama_active(const llama_engine *engine);

// Runs one chunk of one prompt, or one token of every request that is past its prompt. These take
// turns when both are due. `outputs` has room for max_batch; only a prompt's last chunk gives one.
// A NaN among the logits is a failure. After a failure the engine can only be closed.
bool llama_step(llama_engine *engine, llama_output *outputs, int64_t *count);

// Makes a request go on from `token` instead of the one that it was last given, as when scoring a
// text or following a grammar.
bool llama_replace_token(llama_engine *engine, int64_t id, int32_t token);

// Copies to the host the logits behind outputs[index] of the last step.
bool llama_read_logits(const llama_engine *engine, int64_t index, float *out);

#endif  // EXAMPLES_LLAMA_ENGINE_H
