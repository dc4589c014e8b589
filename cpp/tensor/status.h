// Errors. The library never aborts, exits, throws or prints.
#ifndef NIBKERN_TENSOR_STATUS_H
#define NIBKERN_TENSOR_STATUS_H

#include <nibkern/types/config.h>

NBK_BEGIN_C

typedef int32_t nbk_status;
enum {
  NBK_OK = 0,
  NBK_INVALID = 1,      // An argument breaks the function's contract.
  NBK_UNSUPPORTED = 2,  // A meaningful request that this version or build cannot serve.
  NBK_TOO_LARGE = 3,    // A size is past a stated limit, or would overflow.
  NBK_OUT_OF_MEMORY = 4,
  NBK_UNAVAILABLE = 5,     // No such GPU, no driver, or a build without CUDA.
  NBK_DEVICE_FAILURE = 6,  // CUDA or NCCL reported an error, perhaps from earlier work.
  NBK_IO_FAILURE = 7,      // The system could not read or write a file.
  NBK_BAD_FILE = 8,        // A file's contents break its format.
  NBK_TIMEOUT = 9,         // Another rank did not answer by the deadline, or is gone.
};

// "ok", "invalid" and so on.
NBK_API const char *nbk_status_name(nbk_status status);

// Why this thread's last failing call failed: the function, the argument, its value and the rule.
// Read it before the next call. Never NULL, and already escaped as by nbk_escape.
NBK_API const char *nbk_last_error(void);

// Makes text from a file or a user safe to print, as one line of UTF-8. Control characters,
// invisible ones such as a right-to-left override, and bytes that are not UTF-8 become \x1b, \u202e
// or \xff. Backslashes stay, so escaping twice changes nothing more.
//
// As snprintf does, it returns the whole result's length, at most 4 * bytes, and writes what fits
// in `capacity` with a NUL after it. It cuts no character in two. `out` may be NULL if `capacity`
// is 0.
NBK_API uint64_t nbk_escape(char *out, uint64_t capacity, const char *text, uint64_t bytes);

NBK_END_C

#endif  // NIBKERN_TENSOR_STATUS_H
