// The config of a folder. config_readers.h has the parts of it that other files read.
#ifndef EXAMPLES_LLAMA_FOLDER_CONFIG_H
#define EXAMPLES_LLAMA_FOLDER_CONFIG_H

#include "examples/llama/config.h"

// Reads a Hugging Face folder's config.json as transformers does, and refuses what the engine
// would compute wrongly. If it ties the head, the weights have the last word on that.
bool llama_read_folder_config(llama_config *out, const char *folder);

#endif  // EXAMPLES_LLAMA_FOLDER_CONFIG_H
