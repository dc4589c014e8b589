// Turns a range of one GGUF tensor into views.
#ifndef CPP_IO_GGUF_LOAD_H
#define CPP_IO_GGUF_LOAD_H

#include "cpp/io/gguf_header.h"

// nbk_gguf_load, for a record. `backing` starts zeroed, and stays so on failure.
nbk_status nbk_gguf_load_record(nbk_quantized *out, nbk_tensor *backing,
                                const nbk_gguf_record *record, int64_t first, int64_t count);

#endif  // CPP_IO_GGUF_LOAD_H
