#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cpp/tensor/error.h"

// Room for two long paths and the rule.
enum { MESSAGE_BYTES = 2048 };

// No struct will grow this far, so a larger size is an uninitialised field.
enum { LARGEST_STRUCT = 4096 };

static _Thread_local char message[MESSAGE_BYTES];

const char *nbk_status_name(nbk_status status) {
  switch (status) {
    case NBK_OK: return "ok";
    case NBK_INVALID: return "invalid";
    case NBK_UNSUPPORTED: return "unsupported";
    case NBK_TOO_LARGE: return "too large";
    case NBK_OUT_OF_MEMORY: return "out of memory";
    case NBK_UNAVAILABLE: return "unavailable";
    case NBK_DEVICE_FAILURE: return "device failure";
    case NBK_IO_FAILURE: return "input/output failure";
    case NBK_BAD_FILE: return "bad file";
    case NBK_TIMEOUT: return "timeout";
    default: return "unknown status";
  }
}

const char *nbk_last_error(void) { return message; }

void nbk_set_error(const char *where, const char *format, ...) {
  char text[MESSAGE_BYTES];
  // At most half goes to `where`, so that the cause is never cut off whole.
  const int used = snprintf(text, sizeof text, "%.*s: ", MESSAGE_BYTES / 2, where);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text + used, sizeof text - (size_t)used, format, arguments);
  va_end(arguments);
  memcpy(message, text, strlen(text) + 1);
}

nbk_status nbk_read_sized(const char *op, const char *name, const void *given, size_t first_size,
                          void *known, size_t known_size) {
  memset(known, 0, known_size);
  if (!given) return NBK_OK;
  uint32_t size;
  memcpy(&size, given, sizeof size);
  if (size < first_size || size > LARGEST_STRUCT) {
    return NBK_FAIL(NBK_INVALID, op, "%s->struct_size is %u; set it to the struct's sizeof", name,
                    size);
  }
  for (size_t i = known_size; i < size; ++i) {
    if (((const uint8_t *)given)[i] != 0) {
      return NBK_FAIL(NBK_UNSUPPORTED, op,
                      "%s sets a field at byte %zu, which needs a newer version of nibkern", name,
                      i);
    }
  }
  memcpy(known, given, size < known_size ? size : known_size);
  return NBK_OK;
}
