// The model that a command reads, and the other files of its folder.
#ifndef TOOLS_CLI_INPUT_H
#define TOOLS_CLI_INPUT_H

#include <nibkern/io/model.h>

#include "cpp/io/config.h"
#include "tools/cli/names.h"

typedef enum file_role {
  FILE_WEIGHTS,  // Or their index.
  FILE_CONFIG,
  FILE_QUANTIZATION_CONFIG,
  FILE_SIDE,  // The tokenizer, an adapter, the licence...
  FILE_SUBFOLDER,
  FILE_HIDDEN,
  FILE_OTHER_WEIGHTS,  // The same model in another format, or another version of it.
  FILE_SPECIAL,        // A pipe, a device, or a link to a folder.
} file_role;

typedef struct input_file {
  char *name;  // From the model's folder.
  file_role role;
  dev_t device;  // Of what it links to, if anything.
  ino_t inode;
} input_file;

typedef struct input {
  const char *path;
  nbk_model *model;
  const nbk_safetensors_contents *contents;
  bool is_whole;     // The path is a folder or an index, rather than one file.
  file_path folder;  // The path, or the folder that it is in.
  json_t *config;    // NULL if there is none, or the input is not whole.
  // Each subfolder comes before its files. One file has the files beside it, if they are a model's.
  input_file *files;
  int64_t file_count;
} input;

// Reads at most the config, so that a command can refuse a model by it. Close the input either way.
int input_start(input *self, const char *path, bool read_config);

// Opens the weights, with any scales of activations among them, and lists the folder.
int input_open(input *self, bool as_stored);

void input_close(input *self);

// The file of the model that is at this path, or links to it. NULL if there is none.
const input_file *input_find_file(const input *self, const char *path);

// Refuses an output file that would replace a file of the model, or change what loaders find in
// its folder. `tensor` is a name that the output holds, or NULL.
int input_check_output_file(const input *self, const char *path, const char *tensor);

// Whether the input is one safetensors shard of several.
bool input_is_one_shard(const input *self);

// Whether transformers would take a file of this name for a model's weights or their index.
bool is_usual_weights_name(const char *name);

// Whether it is where GPTQ's, AWQ's or ModelOpt's tools describe a scheme outside config.json.
bool is_quantization_config_name(const char *name);

#endif  // TOOLS_CLI_INPUT_H
