// What the scheduler tells the model of one step, and how that lies in memory.
#ifndef EXAMPLES_LLAMA_PASS_H
#define EXAMPLES_LLAMA_PASS_H

#include <nibkern.h>

typedef enum llama_choice { LLAMA_GREEDY, LLAMA_SAMPLED } llama_choice;

// Layers with a window give up their old pages, so they need other pages than those without.
enum { LLAMA_MAX_TABLES = 2 };

typedef struct llama_pass {
  int64_t tokens;
  int64_t requests;  // Each has one token or more. A guessed token counts as one of its own.
  int64_t outputs;   // The first requests, whose last token gives logits.
  llama_choice choice;
  int64_t bound;  // No request is longer, or 0 for the context's length. model.c sets it.
} llama_pass;

static inline bool llama_is_decode(llama_pass pass) { return pass.outputs == pass.tokens; }

// Ops read each field of these two through a strided view.
typedef struct llama_token_input {
  int32_t token;
  int32_t position;
  int32_t slots[LLAMA_MAX_TABLES];
  int32_t kept_state;  // As nbk_state_batch's kept_slots.
} llama_token_input;

typedef struct llama_request_input {
  int64_t seed;
  int32_t length;    // With this pass's tokens.
  int32_t position;  // Of the last of them.
  int32_t top_k;
  float top_p;
  float temperature;
  // A recurrent layer takes a request and its guesses as one, in order. So these two are for the
  // pass's sequence of this index, if there is one, as nbk_state_batch's slots.
  int32_t start_state, final_state;
  int32_t padding;
} llama_request_input;

// The arrays follow each other with no spare room, so that a small pass has little to send.
typedef struct llama_inputs {
  llama_request_input *requests;  // [requests]
  llama_token_input *tokens;      // [tokens]
  int32_t *query_starts;          // [requests + 1]
  int32_t *sequence_starts;       // [requests + 1]: each guess leaves an empty one at the end.
  int32_t *page_tables;           // [tables, requests, max_pages]
} llama_inputs;

static inline llama_inputs llama_inputs_in(const nbk_view *buffer, llama_pass pass) {
  llama_inputs at = {.requests = buffer->data};
  at.tokens = (llama_token_input *)(at.requests + pass.requests);
  at.query_starts = (int32_t *)(at.tokens + pass.tokens);
  at.sequence_starts = at.query_starts + pass.requests + 1;
  at.page_tables = at.sequence_starts + pass.requests + 1;
  return at;
}

// Whole vectors of 16, which are the quickest to copy.
static inline int64_t llama_input_bytes(llama_pass pass, int64_t tables, int64_t max_pages) {
  const int64_t indices = 2 * (pass.requests + 1) + tables * pass.requests * max_pages;
  return nbk_round_up(pass.requests * (int64_t)sizeof(llama_request_input) +
                          pass.tokens * (int64_t)sizeof(llama_token_input) +
                          indices * (int64_t)sizeof(int32_t),
                      16);
}

#endif  // EXAMPLES_LLAMA_PASS_H
