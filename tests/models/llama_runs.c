#include "tests/models/llama_runs.h"

#include <math.h>

#include "tests/support/backend.h"
#include "tests/support/random.h"

void set_up_llama(void) {
  test_require_backend();
  test_enter_scratch_folder();
}

bool try_open(llama_engine **engine, const char *folder, llama_options options) {
  llama_config config;
  llama_source source;
  options.device = test_device();
  options.max_batch = BATCH;
  options.max_length = TINY_LENGTH;
  options.chunk = 12;
  TRY(llama_read_config(&config, folder));
  TRY(llama_checkpoint_open(&source, folder));
  const bool ok = llama_open(engine, &config, &source, &options);
  llama_checkpoint_close(&source);
  return ok;
}

void make_request(record *out, int length, int steps, uint64_t seed) {
  *out = (record){.request = {.prompt = out->tokens, .prompt_length = length, .steps = steps}};
  for (int i = 0; i < length; ++i) out->tokens[i] = random_int(&seed, 0, TINY_VOCABULARY - 1);
}

int64_t serve(llama_engine *engine, record *records, int count, int at_once) {
  int64_t first_id = 0;
  int64_t largest = 0;
  for (int next = 0; next < count || llama_active(engine) > 0;) {
    if (next < count && llama_active(engine) < at_once &&
        !llama_must_wait(engine, &records[next].request)) {
      int64_t id;
      REQUIRE_TRUE(llama_submit(engine, &records[next].request, &id));
      first_id = id - next++;
    }
    REQUIRE(llama_active(engine) > 0, "an empty engine has no room");
    llama_output outputs[BATCH];
    int64_t produced;
    REQUIRE_TRUE(llama_step(engine, outputs, &produced));
    largest = nbk_max(largest, produced);
    for (int i = 0; i < produced; ++i) {
      record *one = &records[outputs[i].request - first_id];
      REQUIRE_TRUE(llama_read_logits(engine, i, one->logits[one->steps]));
      one->tokens[one->request.prompt_length + one->steps++] = outputs[i].token;
      REQUIRE(outputs[i].finished == (one->steps == one->request.steps),
              "it ended at another step");
    }
  }
  return largest;
}

double relative_error(const float *logits, const double *exact) {
  double errors = 0;
  double squares = 0;
  for (int i = 0; i < TINY_VOCABULARY; ++i) {
    errors += pow(logits[i] - exact[i], 2);
    squares += pow(exact[i], 2);
  }
  return sqrt(errors / squares);
}

double logit_error(const tiny_llama *model, const char *folder, llama_options options,
                   nbk_dtype layer_codes, nbk_dtype head_codes) {
  enum { PROMPT = 27 };
  static double exact[TINY_LENGTH][TINY_VOCABULARY];
  llama_engine *engine;
  record run;
  make_request(&run, PROMPT, MOST_STEPS, 1);
  REQUIRE_TRUE(try_open(&engine, folder, options));
  serve(engine, &run, 1, 1);
  llama_close(engine);
  tiny_llama_logits(*exact, model, run.tokens, PROMPT + MOST_STEPS, layer_codes, head_codes);
  double worst = 0;
  for (int step = 0; step < MOST_STEPS; ++step) {
    const float *logits = run.logits[step];
    for (int i = 0; i < TINY_VOCABULARY; ++i) {
      REQUIRE(logits[i] <= logits[run.tokens[PROMPT + step]], "step %d is not greedy", step);
    }
    const double error = relative_error(logits, exact[PROMPT - 1 + step]);
    REQUIRE(isfinite(error), "step %d is not finite", step);
    worst = fmax(worst, error);
  }
  return worst;
}
