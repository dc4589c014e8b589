// Prints the ids that a model generates after a prompt, each as soon as it is known.
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "examples/llama/arguments.h"
#include "examples/llama/launch.h"
#include "examples/llama/logits_file.h"

typedef struct program {
  arguments given;
  llama_config config;
  llama_engine *engine;
  FILE *logits_file;  // Opened for the first token, so that a run that fails before it writes none.
  float *logits;
} program;

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

// Rank 0 reads the checkpoint and prints, and the other ranks only compute.
static bool is_first_rank(const program *self) {
  return !self->given.options.team || self->given.options.team->rank == 0;
}

// The ranks are forked from the process that has read the prompt.
static bool prepare(program *self, char **words) {
  arguments *given = &self->given;
  if (given->ranks > 1) TRY(llama_hand_over((int32_t)given->ranks, words));
  TRY(llama_read_config(&self->config, given->model));
  if (given->logits_path) TRY(check_logits_path(given->logits_path, given->model, given->force));
  TRY(read_prompt(given));
  return given->ranks == 1 || llama_launch(&given->options, (int32_t)given->ranks);
}

static bool load(program *self) {
  arguments *given = &self->given;
  const double start = milliseconds();
  llama_source source = {0};
  if (is_first_rank(self)) TRY(llama_checkpoint_open(&source, given->model));
  const bool opened = llama_open(&self->engine, &self->config, &source, &given->options);
  llama_checkpoint_close(&source);
  if (!opened || !is_first_rank(self)) return opened;
  fprintf(stderr, "load: %.0f ms on %s\n", milliseconds() - start,
          given->options.device.kind == NBK_DEVICE_CUDA ? "cuda" : "cpu");
  if (!given->logits_path) return true;
  self->logits = calloc((size_t)self->config.vocabulary, sizeof *self->logits);
  return self->logits || FAIL("out of memory");
}

static bool write_logits(program *self, int64_t index) {
  const char *path = self->given.logits_path;
  const size_t count = (size_t)self->config.vocabulary;
  TRY(llama_read_logits(self->engine, index, self->logits));
  if (!self->logits_file) self->logits_file = open_logits_file(path, self->given.force);
  return (self->logits_file &&
          fwrite(self->logits, sizeof *self->logits, count, self->logits_file) == count &&
          fflush(self->logits_file) == 0) ||
         FAIL("%s: %s", path, strerror(errno));
}

static bool print_token(program *self, int32_t token, int64_t index, bool is_first) {
  if (self->logits) TRY(write_logits(self, index));
  printf("%s%" PRId32, is_first ? "" : ",", token);
  return fflush(stdout) == 0 || FAIL("standard output: %s", strerror(errno));
}

static bool is_stop(const arguments *given, int32_t token) {
  for (int64_t i = 0; i < given->stops.count; ++i) {
    if (token == given->stops.ids[i]) return true;
  }
  return false;
}

static bool generate(program *self) {
  const arguments *given = &self->given;
  int64_t id;
  int64_t generated = 0;
  int64_t decode_steps = 0;
  double prefill = 0;
  double decode = 0;
  TRY(llama_submit(self->engine, &given->request, &id));
  while (llama_active(self->engine) > 0) {
    llama_output outputs[1 + LLAMA_MAX_GUESSES];
    int64_t count;
    const double start = milliseconds();
    TRY(llama_step(self->engine, outputs, &count));
    *(generated == 0 ? &prefill : &decode) += milliseconds() - start;
    decode_steps += generated > 0;
    for (int64_t i = 0; i < count; ++i) {
      if (is_first_rank(self)) TRY(print_token(self, outputs[i].token, i, generated++ == 0));
      if (!is_stop(given, outputs[i].token)) continue;
      llama_cancel(self->engine, id);
      break;
    }
  }
  if (!is_first_rank(self)) return true;
  putchar('\n');
  fflush(stdout);
  fprintf(stderr, "prefill: %" PRId64 " tokens in %.1f ms\n", given->prompt.count, prefill);
  if (generated > 1) {
    fprintf(stderr, "decode: %" PRId64 " tokens, %.3f ms each\n", generated - 1,
            decode / (double)(generated - 1));
    if (given->options.guesses > 0)
      fprintf(stderr, "speculation: %" PRId64 " tokens in %" PRId64 " steps\n", generated - 1,
              decode_steps);
  }
  return true;
}

static int report_failure(const llama_team *team) {
  char rank[32] = "";
  if (team) snprintf(rank, sizeof rank, "rank %" PRId32 ": ", team->rank);
  fprintf(stderr, "llama: %s%s\n", rank, llama_error());
  return EXIT_FAILURE;
}

int main(int argc, char **argv) {
  program self = {0};
  int status = EXIT_SUCCESS;
  if (!parse_arguments(&self.given, argc, argv)) {
    fprintf(stderr, "llama: %s\n%s", llama_error(), usage);
    status = 2;
  } else if (self.given.wants_help) {
    fputs(usage, stdout);
  } else if (!prepare(&self, argv) || !load(&self) || !generate(&self)) {
    status = report_failure(self.given.options.team);
  }
  if (self.logits_file) fclose(self.logits_file);
  free(self.logits);
  llama_close(self.engine);
  if (self.given.options.team && !llama_leave(status != EXIT_SUCCESS))
    status = report_failure(NULL);
  free_arguments(&self.given);
  return status;
}
