// The rules of the format that its reader and writer share.
#ifndef CPP_IO_SAFETENSORS_FORMAT_H
#define CPP_IO_SAFETENSORS_FORMAT_H

#include <nibkern/io/safetensors.h>

#define NBK_METADATA_KEY "__metadata__"

// A file is a header's length in this many bytes, the header, and the data.
enum { NBK_LENGTH_BYTES = 8, NBK_LONGEST_HEADER = 100000000 };

// 0 for a type that the format does not have.
int32_t nbk_safetensors_bits(const char *type);

// Fills dtype, count and bytes from the type and shape, and makes `type` a static string. An entry
// that breaks the format's rules gives `invalid`.
nbk_status nbk_safetensors_measure(const char *path, nbk_status invalid,
                                   nbk_safetensors_entry *entry);

#endif  // CPP_IO_SAFETENSORS_FORMAT_H
