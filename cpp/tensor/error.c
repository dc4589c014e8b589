#include "cpp/tensor/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cpp/tensor/message.h"

// No struct will grow this far, so a larger size is an uninitialised field.
enum { LARGEST_STRUCT = 4096 };

void nbk_set_error(const char *where, const char *format, ...) {
  char text[MESSAGE_BYTES];
  // At most half goes to `where`, so that the cause is never cut off whole.
  const int used = snprintf(text, sizeof text, "%.*s: ", MESSAGE_BYTES / 2, where);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text + used, sizeof text - (size_t)used, format, arguments);
  va_end(arguments);
  nbk_escape((char *)nbk_last_error(), MESSAGE_BYTES, text, strlen(text));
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
