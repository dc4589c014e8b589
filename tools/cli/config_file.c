#include "tools/cli/config_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/cli/commands.h"
#include "tools/cli/layers.h"
#include "tools/cli/new_folder.h"

enum { LARGEST_CONFIG = 64 << 20 };

static const char white_space[] = " \t\r\n";

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *skip_space(const char *text) { return text + strspn(text, white_space); }

// Past a string, or else one character. A string that is never closed runs to the end.
static const char *skip_token(const char *text) {
  if (*text++ != '"') return text;
  while (*text && *text != '"') text += text[0] == '\\' && text[1] ? 2 : 1;
  return *text ? text + 1 : text;
}

static int check_member(config_file *self, const char *path, const char *key, const char *value,
                        int depth) {
  const bool is_ours = starts_with(key, "\"quantization_config\"");
  if ((is_ours || starts_with(key, "\"compression_config\"")) && !starts_with(value, "null")) {
    return failure("the model is already quantized: %s has a %.*s", path,
                   (int)(skip_token(key) - key), key);
  }
  if (is_ours && depth == 1) {
    self->cut = (size_t)(value - self->text);
    self->resume = self->cut + strlen("null");
    self->lead = "";
  }
  if (starts_with(key, "\"model_type\"") &&
      (starts_with(value, "\"gpt2\"") || starts_with(value, "\"openai-gpt\""))) {
    return failure(
        "%s: this model_type has transposed Conv1D layers, which compressed-tensors "
        "does not load",
        path);
  }
  return 0;
}

// Checks the members at every depth, and finds where the new one goes.
static int scan(config_file *self, const char *path) {
  const char *start = skip_space(self->text);
  const char *previous_end = start;
  const char *token = start;
  for (int depth = 0; *start == '{' && *token;) {
    const char *end = skip_token(token);
    const char *next = skip_space(end);
    depth += (*token == '{' || *token == '[') - (*token == '}' || *token == ']');
    if (*token == '"' && *next == ':')
      TRY(check_member(self, path, token, skip_space(next + 1), depth));
    if (depth == 0) break;
    previous_end = end;
    token = next;
  }
  if (*start != '{' || *token != '}' || *skip_space(token + 1))
    return failure("%s is not a JSON object", path);
  if (self->lead) return 0;
  self->cut = self->resume = (size_t)(previous_end - self->text);
  const char *member = ",\n  \"quantization_config\": ";
  self->lead = previous_end == start + 1 ? member + 1 : member;
  return 0;
}

static int read_and_scan(config_file *self, const char *path) {
  struct stat about;
  if (stat(path, &about) != 0)
    return failure("%s: cannot open it: %s; IN must be a model folder", path, strerror(errno));
  if (!S_ISREG(about.st_mode) || about.st_size > LARGEST_CONFIG)
    return failure("%s is not a regular file of at most %d MiB", path, LARGEST_CONFIG >> 20);
  const size_t bytes = (size_t)about.st_size;
  self->text = calloc(bytes + 1, 1);
  if (!self->text) return failure("out of memory");
  FILE *stream = fopen(path, "rb");
  if (!stream) return system_failure(path, "open it");
  const bool whole = fread(self->text, 1, bytes, stream) == bytes;
  fclose(stream);
  if (!whole || strlen(self->text) != bytes) return failure("%s: cannot read it as text", path);
  return scan(self, path);
}

int config_file_read(config_file *self, const char *folder) {
  // Where GPTQ, AWQ and NVIDIA's tools used to describe their schemes.
  static const char *const older[] = {"quantize_config.json", "quant_config.json",
                                      "hf_quant_config.json"};
  *self = (config_file){0};
  for (size_t i = 0; i < sizeof older / sizeof *older; ++i) {
    if (access(path_in(folder, older[i]).text, F_OK) == 0)
      return failure("the model is already quantized: %s has a %s", folder, older[i]);
  }
  return read_and_scan(self, path_in(folder, "config.json").text);
}

void config_file_free(config_file *self) { free(self->text); }

static void print_rule(FILE *stream, const char *of, const scheme *chosen, const char *strategy,
                       int64_t group_size, bool symmetric, bool dynamic) {
  fprintf(stream,
          "        \"%s\": {\n"
          "          \"type\": \"%s\",\n"
          "          \"num_bits\": %d,\n"
          "          \"strategy\": \"%s\",\n",
          of, scheme_is_packed(chosen) ? "int" : "float", nbk_dtype_bits(chosen->dtype), strategy);
  if (group_size) fprintf(stream, "          \"group_size\": %" PRId64 ",\n", group_size);
  fprintf(stream,
          "          \"symmetric\": %s,\n"
          "          \"dynamic\": %s\n"
          "        },\n",
          symmetric ? "true" : "false", dynamic ? "true" : "false");
}

// An engine takes every linear layer for quantized unless it is listed. A head that shares the
// embedding's weights is such a layer, and is not in the checkpoint.
static void print_ignored(FILE *stream, const quantize_options *options,
                          const nbk_safetensors_contents *model) {
  fputs("    \"ignore\": [\n      \"lm_head\"", stream);
  // Whatever a loader calls them: all outside the numbered blocks, and the routers of experts.
  fputs(",\n      \"re:(?!.*[.][0-9].*[.])\",\n      \"re:.*[.](gate|router)$\"", stream);
  // transformers moves an encoder's layers as it loads them, so their stored names would miss.
  for (const char *const *word = encoder_words; *word; ++word) {
    if (names_a_tensor(*word, model)) fprintf(stream, ",\n      \"re:.*%s.*\"", *word);
  }
  for (int64_t i = 0; i < model->tensor_count; ++i) {
    const nbk_safetensors_entry *tensor = &model->tensors[i];
    if (!is_weight_matrix(tensor) || should_quantize(tensor, options)) continue;
    if (strcmp(tensor->name, "lm_head.weight") == 0) continue;
    fputs(",\n      \"", stream);
    for (size_t at = 0; at < layer_name_bytes(tensor); ++at) {
      const unsigned char byte = (unsigned char)tensor->name[at];
      fprintf(stream, byte < ' ' || byte == '"' || byte == '\\' ? "\\u%04x" : "%c", byte);
    }
    fputc('"', stream);
  }
  fputs("\n    ]\n", stream);
}

void config_file_print(FILE *stream, const config_file *self, const quantize_options *options,
                       const nbk_safetensors_contents *model) {
  const scheme *chosen = options->scheme;
  fprintf(stream,
          "%.*s%s{\n"
          "    \"quant_method\": \"compressed-tensors\",\n"
          "    \"format\": \"%s\",\n"
          "    \"quantization_status\": \"compressed\",\n"
          "    \"config_groups\": {\n"
          "      \"group_0\": {\n",
          (int)self->cut, self->text, self->lead,
          scheme_is_packed(chosen) ? "pack-quantized" : "float-quantized");
  print_rule(stream, "weights", chosen, options->group_size ? "group" : "channel",
             options->group_size, !options->zero_points, false);
  if (chosen->quantizes_activations)
    print_rule(stream, "input_activations", chosen, "token", 0, true, true);
  fputs("        \"targets\": [\"Linear\"]\n      }\n    },\n", stream);
  print_ignored(stream, options, model);
  fprintf(stream, "  }%s", self->text + self->resume);
}
