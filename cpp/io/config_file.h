// Finds the object that describes a model folder's quantization.
#ifndef CPP_IO_CONFIG_FILE_H
#define CPP_IO_CONFIG_FILE_H

#include "cpp/io/config.h"
#include "cpp/io/safetensors_index.h"

typedef struct nbk_config {
  nbk_path path;
  json_t *settings;    // NULL if the folder declares no quantization.
  const char *method;  // Its quant_method, or the one that the file's name implies.
} nbk_config;

// `checkpoint` is the path of a file in the folder. The caller releases config->settings, also
// after a failure.
nbk_status nbk_read_config(nbk_config *config, const char *checkpoint);

// Whether `path` is, or links to, one of the configs beside `checkpoint`.
bool nbk_is_config(const char *checkpoint, const char *path);

#endif  // CPP_IO_CONFIG_FILE_H
