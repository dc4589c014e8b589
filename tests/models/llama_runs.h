// Runs the example engine on a generated model, in a test's scratch folder.
#ifndef TESTS_MODELS_LLAMA_RUNS_H
#define TESTS_MODELS_LLAMA_RUNS_H

#include "examples/llama/engine.h"
#include "tests/models/tiny_llama.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/support/tolerances.h"

#define REQUIRE_TRUE(call) REQUIRE(call, "%s: %s", #call, llama_error())
#define EXPECT_ERROR(call, words) \
  EXPECT(!(call) && strstr(llama_error(), words), "wanted \"%s\", got: %s", words, llama_error())

#define LLAMA "\"$ROOT/examples/llama/llama\" --device $DEVICE --model model "
#define IS_LLAMA "'model_type': 'llama'"
#define IS_TIED IS_LLAMA ", 'tie_word_embeddings': true"

enum { MOST_STEPS = 14, BATCH = 5 };

// A request, and all that came of it.
typedef struct record {
  llama_request request;
  int32_t tokens[TINY_LENGTH];
  float logits[MOST_STEPS][TINY_VOCABULARY];
  int64_t steps;
} record;

// A suite's init.
void set_up_llama(void);

bool try_open(llama_engine **engine, const char *folder, llama_options options);

void make_request(record *out, int length, int steps, uint64_t seed);

// Runs the requests, up to `at_once` together, and returns the largest batch of any step.
int64_t serve(llama_engine *engine, record *records, int count, int at_once);

// ||error|| / ||logits||
double relative_error(const float *logits, const double *exact);

// The worst step's relative error, after three chunks of prompt and over three pages.
double logit_error(const tiny_llama *model, const char *folder, llama_options options,
                   nbk_dtype layer_codes, nbk_dtype head_codes);

#endif  // TESTS_MODELS_LLAMA_RUNS_H
