// How an op runs. Every op takes a `const nbk_exec *` first; NULL means all zeros.
//
// An op runs on the GPU that its views are on, and then also accepts pinned views. If all its views
// are in host memory it runs at once, on the calling thread. It never moves between the two itself.
#ifndef NIBKERN_TENSOR_EXEC_H
#define NIBKERN_TENSOR_EXEC_H

#include <nibkern/types/config.h>

enum {
  // Lets the op's launch overlap the end of the kernel before it (programmatic dependent launch,
  // sm_90 and later). Results are the same, and it is a no-op where it is not available.
  NBK_EXEC_OVERLAP = 1,
};

// Faults are bad values that an op finds in memory. None makes it touch memory outside its views.
//
// With a status word   The op sets one of these bits in *device_status, and never clears any. Each
//                      op's header says what it writes, and what the CPU refuses all the same.
// Without, on the CPU  The call fails with NBK_INVALID before it writes anything.
// Without, on a GPU    Floating-point outputs that used a bad index are NaN, and the next
//                      nbk_synchronize or nbk_check_faults for that GPU fails with NBK_INVALID.
enum {
  NBK_FAULT_INDEX = 1,       // A page, slot, position, length, token id or group is out of range.
  NBK_FAULT_CODE_TABLE = 2,  // A table of levels is not one that the op can use.
  NBK_FAULT_LOGITS = 4,      // A row of logits has a NaN, or nothing above minus infinity.
};

typedef struct nbk_exec {
  uint32_t struct_size;  // sizeof(nbk_exec)
  uint32_t flags;
  void *stream;  // A cudaStream_t of the views' GPU. NULL for its default stream, and on the CPU.
  void *workspace;  // For ops that have a workspace query; the others leave it alone.
  uint64_t workspace_bytes;
  uint32_t *device_status;  // Optional: the status word, in memory that the op can write.
} nbk_exec;

// An nbk_exec for a stream, with everything else zero.
NBK_INLINE nbk_exec nbk_exec_on(void *stream) {
  nbk_exec exec;
  __builtin_memset(&exec, 0, sizeof exec);
  exec.struct_size = sizeof exec;
  exec.stream = stream;
  return exec;
}

#endif  // NIBKERN_TENSOR_EXEC_H
