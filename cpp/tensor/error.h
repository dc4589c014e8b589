// How the library's own code reports a failure.
#ifndef CPP_TENSOR_ERROR_H
#define CPP_TENSOR_ERROR_H

#include <nibkern/tensor/status.h>
#include <stddef.h>

NBK_BEGIN_C

// Sets the thread's message to "<where>: <text>". The arguments may include the current message.
void nbk_set_error(const char *where, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// A macro, so that compilers and analysers see which status results.
#define NBK_FAIL(status, where, ...) (nbk_set_error(where, __VA_ARGS__), (nbk_status)(status))

#define NBK_TRY(call)                  \
  do {                                 \
    const nbk_status tried = (call);   \
    if (tried != NBK_OK) return tried; \
  } while (0)

#define NBK_REQUIRE_POINTER(op, pointer)                                      \
  do {                                                                        \
    if (!(pointer)) return NBK_FAIL(NBK_INVALID, op, "%s is NULL", #pointer); \
  } while (0)

// Copies a struct that starts with its own uint32_t size into this version's, `known_size` long.
// NULL and the fields that an older caller lacks read as zero. A newer caller's extra fields must
// be zero, since they would be ignored. `first_size` is the size in the first release that had it.
nbk_status nbk_read_sized(const char *op, const char *name, const void *given, size_t first_size,
                          void *known, size_t known_size);

NBK_END_C

#endif  // CPP_TENSOR_ERROR_H
