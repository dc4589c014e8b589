#include "examples/llama/arguments.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

const char usage[] =
    "Usage: llama --model PATH --tokens 1,2,3 --steps N [OPTION...]\n"
    "  --model PATH          a Hugging Face folder, or a GGUF file\n"
    "  --tokens-file FILE    in place of --tokens; - is standard input\n"
    "  --device cpu|cuda     by default, a GPU if there is one\n"
    "  --ranks N             divide the model among N GPUs; needs NCCL\n"
    "  --activations FORMAT  bf16 or f16; by default bf16, or as config.json says\n"
    "  --weights FORMAT      convert plain weights to bf16, f16, fp8, int8 or int4\n"
    "  --head FORMAT         the same for the output head; int8 with --weights int4\n"
    "  --group-size N        int4 weights that share a scale; by default 32\n"
    "  --symmetric           int4 with no zero points, by default in groups of 128\n"
    "  --kv FORMAT[,FORMAT]  the cache's format, or K's and V's; the same choices\n"
    "  --temperature T       sample; by default 0, which is greedy\n"
    "  --top-k K, --top-p P  sample among the likeliest tokens only\n"
    "  --seed S              by default 0\n"
    "  --speculate N         check up to N tokens a step, guessed from the text so far\n"
    "  --stop 1,2            end after any of these tokens\n"
    "  --logits FILE         write each step's logits as raw f32\n"
    "  --force               replace that file if it exists\n";

static const struct option known[] = {{"model", required_argument, NULL, 'm'},
                                      {"tokens", required_argument, NULL, 't'},
                                      {"tokens-file", required_argument, NULL, 'T'},
                                      {"steps", required_argument, NULL, 'n'},
                                      {"device", required_argument, NULL, 'd'},
                                      {"ranks", required_argument, NULL, 'r'},
                                      {"activations", required_argument, NULL, 'a'},
                                      {"weights", required_argument, NULL, 'w'},
                                      {"head", required_argument, NULL, 'H'},
                                      {"group-size", required_argument, NULL, 'g'},
                                      {"symmetric", no_argument, NULL, 'y'},
                                      {"kv", required_argument, NULL, 'c'},
                                      {"temperature", required_argument, NULL, 'e'},
                                      {"top-k", required_argument, NULL, 'k'},
                                      {"top-p", required_argument, NULL, 'p'},
                                      {"seed", required_argument, NULL, 's'},
                                      {"speculate", required_argument, NULL, 'G'},
                                      {"stop", required_argument, NULL, 'S'},
                                      {"logits", required_argument, NULL, 'l'},
                                      {"force", no_argument, NULL, 'f'},
                                      {"help", no_argument, NULL, 'h'},
                                      {0}};

enum { MOST_RANKS = 64, ANY_DEVICE = -1 };

typedef struct choice {
  const char *name;
  int32_t value;
} choice;

static const choice devices[] = {{"cpu", NBK_DEVICE_CPU}, {"cuda", NBK_DEVICE_CUDA}, {0}};
static const choice halves[] = {{"bf16", NBK_BF16}, {"f16", NBK_F16}, {0}};
static const choice schemes[] = {{"bf16", NBK_BF16}, {"f16", NBK_F16}, {"fp8", NBK_F8_E4M3},
                                 {"int8", NBK_I8},   {"int4", NBK_I4}, {0}};

static bool parse_choice(int32_t *out, const char *text, size_t length, const choice *choices) {
  for (; choices->name; ++choices) {
    if (strlen(choices->name) != length || strncmp(text, choices->name, length) != 0) continue;
    *out = choices->value;
    return true;
  }
  return FAIL("not one of the choices");
}

// A 4-bit cache has zero points, so its codes are unsigned.
static bool parse_cache(nbk_dtype *out, const char *text, size_t length) {
  TRY(parse_choice(out, text, length, schemes));
  if (*out == NBK_I4) *out = NBK_U4;
  return true;
}

static bool parse_caches(llama_options *out, const char *text) {
  const char *comma = strchr(text, ',');
  const char *v = comma ? comma + 1 : text;
  return parse_cache(&out->kv, text, strcspn(text, ",")) && parse_cache(&out->v, v, strlen(v));
}

static bool parse_integer(int64_t *out, const char *text, int64_t least, int64_t most) {
  char *end;
  errno = 0;
  *out = strtoll(text, &end, 10);
  return (isdigit((unsigned char)*text) && !*end && !errno && *out >= least && *out <= most) ||
         FAIL("expected an integer from %lld to %lld", (long long)least, (long long)most);
}

static bool parse_float(float *out, const char *text) {
  char *end;
  *out = strtof(text, &end);
  return (end != text && *end == '\0') || FAIL("expected a number");
}

static bool parse_option(arguments *out, int letter, const char *text) {
  llama_options *options = &out->options;
  llama_request *request = &out->request;
  const size_t length = strlen(text);
  int64_t top_k;
  switch (letter) {
    case 'm': out->model = text; return true;
    case 'T': out->prompt_path = text; return true;
    case 'l': out->logits_path = text; return true;
    case 'f': out->force = true; return true;
    case 'y': options->symmetric = true; return true;
    case 't': out->prompt.count = 0; return parse_tokens(&out->prompt, text);
    case 'S': return parse_tokens(&out->stops, text);
    case 'n': return parse_integer(&request->steps, text, 1, INT32_MAX);
    case 's': return parse_integer(&request->seed, text, 0, INT64_MAX);
    case 'r': return parse_integer(&out->ranks, text, 1, MOST_RANKS);
    case 'g': return parse_integer(&options->group_size, text, 16, INT32_MAX);
    case 'G': return parse_integer(&options->guesses, text, 0, LLAMA_MAX_GUESSES);
    case 'd': return parse_choice(&options->device.kind, text, length, devices);
    case 'a': return parse_choice(&options->activations, text, length, halves);
    case 'w': return parse_choice(&options->weights, text, length, schemes);
    case 'H': return parse_choice(&options->head, text, length, schemes);
    case 'c': return parse_caches(options, text);
    case 'e': return parse_float(&request->temperature, text);
    case 'p':
      return parse_float(&request->top_p, text) && (request->top_p > 0 || FAIL("must be above 0"));
    case 'k':
      TRY(parse_integer(&top_k, text, 0, INT32_MAX));
      request->top_k = (int32_t)top_k;
      return true;
    default: return FAIL("unknown option");
  }
}

// Ranks are forked later, and CUDA does not survive that, so they must not count the GPUs here.
static bool settle_device(nbk_device *device, int64_t ranks) {
  int32_t gpus;
  if (device->kind == ANY_DEVICE) {
    *device = ranks > 1 || nbk_cuda_count(&gpus) == NBK_OK ? nbk_cuda(0) : nbk_cpu();
  }
  return ranks == 1 || device->kind == NBK_DEVICE_CUDA || FAIL("--ranks needs --device cuda");
}

bool parse_arguments(arguments *out, int count, char **words) {
  *out = (arguments){.ranks = 1, .options.device.kind = ANY_DEVICE};
  // With "+:" getopt_long keeps the words in order, and prints nothing that could be unescaped.
  for (int letter, index = 0, word = optind;
       (letter = getopt_long(count, words, "+:h", known, &index)) != -1; word = optind) {
    if (letter == '?') return FAIL("%.60s: unknown option", words[word]);
    if (letter == ':') return FAIL("%s needs a value", words[word]);
    out->wants_help = letter == 'h';
    if (out->wants_help) return true;
    const char *text = optarg ? optarg : "";
    if (!parse_option(out, letter, text)) {
      return FAIL("--%s %.60s: %s", known[index].name, text, llama_error());
    }
  }
  if (optind < count) return FAIL("%.60s is not an option", words[optind]);
  const llama_request *request = &out->request;
  if (!out->model || request->steps == 0 || (out->prompt.count > 0) == (out->prompt_path != NULL)) {
    return FAIL("--model, --steps and one of --tokens and --tokens-file are required");
  }
  if (request->temperature == 0 && (request->top_k != 0 || request->top_p != 0)) {
    return FAIL("--top-k and --top-p need a --temperature above 0");
  }
  return settle_device(&out->options.device, out->ranks);
}

bool read_prompt(arguments *self) {
  if (self->prompt_path) TRY(read_tokens(&self->prompt, self->prompt_path));
  self->request.prompt = self->prompt.ids;
  self->request.prompt_length = self->prompt.count;
  self->options.max_batch = 1;
  self->options.max_length = self->prompt.count + self->request.steps;
  return true;
}

void free_arguments(arguments *self) {
  free(self->prompt.ids);
  free(self->stops.ids);
}
