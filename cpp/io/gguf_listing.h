// Joins the headers of a model's files into one list of keys and one of tensors.
#ifndef CPP_IO_GGUF_LISTING_H
#define CPP_IO_GGUF_LISTING_H

#include "cpp/io/gguf_header.h"

typedef struct nbk_gguf_listing {
  nbk_gguf_contents contents;
  nbk_gguf_record **records;  // In the order of contents.tensors.
} nbk_gguf_listing;

// Unless `as_stored`, weights take their scales, which changes the headers' records. The result
// points into the headers. Free it whether or not this succeeds.
nbk_status nbk_gguf_join(nbk_gguf_listing *out, nbk_gguf_header *headers, int64_t count,
                         bool as_stored);
void nbk_gguf_free_listing(nbk_gguf_listing *listing);

#endif  // CPP_IO_GGUF_LISTING_H
