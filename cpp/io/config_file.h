// Finds the objects that describe a model folder's quantization.
#ifndef CPP_IO_CONFIG_FILE_H
#define CPP_IO_CONFIG_FILE_H

#include "cpp/io/scheme.h"

// Reads the schemes that the configs beside the file `checkpoint` declare. Without `has_codes`,
// files that only some tools write are not opened, since a plain model may have others so named.
nbk_status nbk_find_schemes(nbk_schemes *schemes, const char *checkpoint, bool has_codes);

// Whether `path` is, or links to, one of the configs beside `checkpoint`.
bool nbk_is_config(const char *checkpoint, const char *path);

#endif  // CPP_IO_CONFIG_FILE_H
