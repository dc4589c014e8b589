// The engine's functions return false on failure, and leave the reason for llama_error.
#ifndef EXAMPLES_LLAMA_ERROR_H
#define EXAMPLES_LLAMA_ERROR_H

#include <nibkern.h>

void llama_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Why this thread's last failing call failed, escaped for a terminal. It may be an argument of
// llama_set_error.
const char *llama_error(void);

#define FAIL(...) (llama_set_error(__VA_ARGS__), false)

#define TRY(call)              \
  do {                         \
    if (!(call)) return false; \
  } while (0)

static inline bool succeeded(nbk_status status) {
  return status == NBK_OK || FAIL("%s: %s", nbk_status_name(status), nbk_last_error());
}

#define TRY_NBK(call) TRY(succeeded(call))

#endif  // EXAMPLES_LLAMA_ERROR_H
