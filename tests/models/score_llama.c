// Writes the example engine's logits for each token of a text but the first of each window. All
// windows run as one batch, and each token is a decode step that reads the cache.
//
// It takes llama's options. The prompt is the windows, of --steps + 1 ids each. Standard output
// gets a record for each token, in order within a window: the window as i32, and then the logits as
// f32.
#include <stdio.h>
#include <stdlib.h>

#include "examples/llama/arguments.h"

typedef struct scorer {
  arguments given;  // A window is a request, of the greatest length.
  llama_config config;
  llama_engine *engine;
  float *logits;
  int64_t scored[LLAMA_MAX_BATCH];
} scorer;

static bool load(scorer *self) {
  arguments *given = &self->given;
  llama_options *options = &given->options;
  llama_source source;
  TRY(read_prompt(given));
  options->max_length = given->request.steps + 1;
  options->max_batch = given->prompt.count / options->max_length;
  if (given->prompt.count % options->max_length != 0) return FAIL("the last window is not whole");
  TRY(llama_read_config(&self->config, given->model));
  TRY(llama_checkpoint_open(&source, given->model));
  const bool opened = llama_open(&self->engine, &self->config, &source, options);
  llama_checkpoint_close(&source);
  TRY(opened);
  self->logits = calloc((size_t)self->config.vocabulary, sizeof *self->logits);
  return self->logits || FAIL("out of memory");
}

static const int32_t *window_of(const scorer *self, int64_t window) {
  return self->given.prompt.ids + window * self->given.options.max_length;
}

static bool write_output(scorer *self, const llama_output *output, int64_t index) {
  const int32_t window = (int32_t)output->request;
  const int32_t token = window_of(self, window)[++self->scored[window]];
  TRY(llama_read_logits(self->engine, index, self->logits));
  fwrite(&window, sizeof window, 1, stdout);
  fwrite(self->logits, sizeof *self->logits, (size_t)self->config.vocabulary, stdout);
  return output->finished || llama_replace_token(self->engine, window, token);
}

static bool score(scorer *self) {
  for (int64_t window = 0; window < self->given.options.max_batch; ++window) {
    const llama_request request = {window_of(self, window), 1, .steps = self->given.request.steps};
    int64_t id;
    TRY(llama_submit(self->engine, &request, &id));
  }
  while (llama_active(self->engine) > 0) {
    llama_output outputs[LLAMA_MAX_BATCH];
    int64_t count;
    TRY(llama_step(self->engine, outputs, &count));
    for (int64_t i = 0; i < count; ++i) TRY(write_output(self, &outputs[i], i));
  }
  return (fflush(stdout) == 0 && !ferror(stdout)) || FAIL("cannot write to standard output");
}

int main(int argc, char **argv) {
  static scorer self;
  const bool ok = parse_arguments(&self.given, argc, argv) &&
                  (self.given.wants_help ? fputs(usage, stdout) >= 0 : load(&self) && score(&self));
  if (!ok) fprintf(stderr, "score_llama: %s\n", llama_error());
  free(self.logits);
  llama_close(self.engine);
  free_arguments(&self.given);
  return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
