// Faults: bad values that an op finds in memory as it runs, and the word in which the library notes
// those of a GPU for callers that give no status word.
#ifndef CPP_TENSOR_FAULTS_H
#define CPP_TENSOR_FAULTS_H

#include <nibkern/tensor/exec.h>

#include "cpp/tensor/runtime.h"

NBK_BEGIN_C

// In the order of their NBK_FAULT bits: the indices first.
typedef enum nbk_fault {
  NBK_BAD_TOKEN_ID = 1,
  NBK_BAD_SLOT,
  NBK_BAD_POSITION,
  NBK_BAD_PAGE,
  NBK_BAD_LENGTH,
  NBK_BAD_QUERY_START,
  NBK_BAD_EXPERT,
  NBK_BAD_GROUP,
  NBK_BAD_TABLE,
  NBK_NAN_LOGIT,
  NBK_NO_LOGIT,
  NBK_FAULT_END
} nbk_fault;

// Where an op reports them.
typedef struct nbk_faults {
  // The caller's status word or the library's. NULL on the CPU without the caller's, where an op
  // refuses a fault before it starts.
  uint32_t *word;
  // Whether the word is the library's. Nobody may be reading that, so results become NaN too.
  bool poisons;
} nbk_faults;

// The library's word is in host memory, where an atomic would cost each thread a trip over the bus.
// So its bytes each hold the latest fault of one kind. A row of NaN is both kinds of bad logits.
NBK_INLINE void nbk_report_fault(nbk_faults faults, nbk_fault fault) {
  const uint32_t bit = 1U << ((fault >= NBK_BAD_TABLE) + (fault >= NBK_NAN_LOGIT));
#ifdef __CUDA_ARCH__
  if (faults.poisons) {
    ((volatile uint8_t *)faults.word)[fault < NBK_BAD_TABLE ? 0 : fault - NBK_BAD_GROUP] =
        (uint8_t)fault;
  } else {
    atomicOr(faults.word, bit);
  }
#else
  if (faults.word) __atomic_fetch_or(faults.word, bit, __ATOMIC_RELAXED);
#endif
}

// The address at which a GPU writes the library's word. The first call for a GPU sets that up.
nbk_status nbk_find_fault_word(nbk_queue queue, uint32_t **word);

// Clears that word, and fails with the causes if it held any. It waits for nothing.
nbk_status nbk_take_faults(const char *op, int32_t device);

NBK_END_C

#endif  // CPP_TENSOR_FAULTS_H
