// Each GPU's fault word is a page of host memory that the GPU writes, so reading it needs no copy
// and no wait. The library maps the page itself: cudaDeviceReset would free one from cudaHostAlloc.
#include "cpp/tensor/faults.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cpp/tensor/error.h"

enum { MOST_DEVICES = 1024 };

static uint32_t *_Atomic words[MOST_DEVICES];
static pthread_mutex_t setting_up = PTHREAD_MUTEX_INITIALIZER;

static const char *const causes[NBK_FAULT_END] = {
    [NBK_BAD_TOKEN_ID] = "a token id outside the vocabulary",
    [NBK_BAD_SLOT] = "a slot past the end of its cache, pool or table",
    [NBK_BAD_POSITION] = "a position outside the RoPE table",
    [NBK_BAD_PAGE] = "a page outside the cache",
    [NBK_BAD_LENGTH] =
        "a length or indptr out of range (in CSR, a length counts the last page only)",
    [NBK_BAD_QUERY_START] = "query_starts out of range or out of order",
    [NBK_BAD_EXPERT] = "an expert id past the last expert",
    [NBK_BAD_GROUP] = "a group index that is out of range, overfills a group or differs in a pair",
    [NBK_BAD_TABLE] = "a code table that does not ascend, or differs in a pair",
    [NBK_NAN_LOGIT] = "a logit that is NaN",
    [NBK_NO_LOGIT] = "a row of logits with nothing above -infinity",
};

static nbk_status set_up(nbk_queue queue, uint32_t **word) {
  const size_t bytes = (size_t)sysconf(_SC_PAGESIZE);
  if (!words[queue.device]) {
    // Shared, or a write after a fork could move this process to a copy that the GPU does not see.
    void *page = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
      return NBK_FAIL(NBK_OUT_OF_MEMORY, queue.op, "the host is out of memory");
    words[queue.device] = page;
  }
  return nbk_runtime_pin(queue, words[queue.device], bytes, (void **)word);
}

nbk_status nbk_find_fault_word(nbk_queue queue, uint32_t **word) {
  if (queue.device >= MOST_DEVICES) {
    return NBK_FAIL(NBK_UNAVAILABLE, queue.op, "CUDA device %d is not available: the limit is %d",
                    queue.device, MOST_DEVICES - 1);
  }
  pthread_mutex_lock(&setting_up);
  const nbk_status status = set_up(queue, word);
  pthread_mutex_unlock(&setting_up);
  return status;
}

nbk_status nbk_take_faults(const char *op, int32_t device) {
  uint32_t *word = device < MOST_DEVICES ? words[device] : NULL;
  if (!word || !__atomic_load_n(word, __ATOMIC_RELAXED)) return NBK_OK;
  char text[512];
  int used = 0;
  for (size_t i = 0; i < sizeof *word; ++i) {
    const uint8_t fault = __atomic_exchange_n((uint8_t *)word + i, 0, __ATOMIC_RELAXED);
    if (fault == 0 || fault >= NBK_FAULT_END) continue;
    used += snprintf(text + used, sizeof text - (size_t)used, "%s%s", used ? ", and " : "",
                     causes[fault]);
  }
  if (used == 0) return NBK_OK;  // Another thread took them.
  return NBK_FAIL(NBK_INVALID, op,
                  "earlier work on CUDA device %d met %s; its results are not valid", device, text);
}
