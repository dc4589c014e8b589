// A long run of the example engine leaves its memory flat. CUDA reports only the whole card's use,
// so nothing else may be running on it.
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/models/random_llama.h"
#include "tests/support/backend.h"
#include "tests/support/expect.h"
#include "tests/support/random.h"

#define REQUIRE_TRUE(call) REQUIRE(call, "%s: %s", #call, llama_error())

enum {
  WARM_UP_STEPS = 1000,
  STEPS = 10000,
  BATCH = 4,
  GUESSES = 3,
  PAGES = 4,
  LENGTH = PAGES * LLAMA_PAGE_SIZE
};

// The smallest leak, one block for each cancellation, would be several times the heap's slack.
// Resident memory catches what malloc does not hand out, and moves by whole pages of code too.
enum { HEAP_SLACK = 1024, RESIDENT_SLACK = 1 << 20, PROBE_BYTES = 8 << 20 };

TestSuite(llama_memory, .init = test_require_backend);

#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void);
static int64_t heap_bytes(void) { return (int64_t)__sanitizer_get_current_allocated_bytes(); }
#else
static int64_t heap_bytes(void) {
  const struct mallinfo2 heap = mallinfo2();
  return (int64_t)(heap.uordblks + heap.hblkhd);
}
#endif

static int64_t resident_bytes(void) {
  char text[128];
  FILE *file = fopen("/proc/self/statm", "r");
  REQUIRE(file && fgets(text, sizeof text, file), "cannot read /proc/self/statm");
  fclose(file);
  return strtoll(text + strcspn(text, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
}

typedef struct usage {
  int64_t resident, device, heap;
} usage;

static usage usage_since(usage start) {
  usage now;
  now.resident = resident_bytes() - start.resident;
  now.device = test_device_bytes() - start.device;
  now.heap = heap_bytes() - start.heap;
  return now;
}

typedef struct traffic {
  uint64_t random;
  int64_t last_id;
  int64_t finished;
  int64_t cancelled;
} traffic;

static void run_step(llama_engine *engine, traffic *self) {
  static const int32_t prompt[LENGTH] = {1, 2, 3};
  llama_request request = {.prompt = prompt, .seed = self->last_id};
  request.prompt_length = random_int(&self->random, 1, 12);
  request.steps = random_int(&self->random, 1, 10);
  request.temperature = (float)random_int(&self->random, 0, 1);
  const int64_t active = llama_active(engine);
  llama_cancel(engine, self->last_id - random_int(&self->random, 0, 30));
  self->cancelled += active - llama_active(engine);
  if (!llama_must_wait(engine, &request)) {
    REQUIRE_TRUE(llama_submit(engine, &request, &self->last_id));
  }
  REQUIRE(llama_active(engine) > 0, "an empty engine has no room");
  llama_output outputs[BATCH + GUESSES];
  float logits[RANDOM_VOCABULARY];
  int64_t count;
  REQUIRE_TRUE(llama_step(engine, outputs, &count));
  if (count > 0) REQUIRE_TRUE(llama_read_logits(engine, 0, logits));
  for (int i = 0; i < count; ++i) self->finished += outputs[i].finished;
}

// Shows that each measure would see a leak.
static void expect_a_probe_to_show(void) {
  const usage start = usage_since((usage){0});
  nbk_tensor probes[2];
  for (int i = 0; i < 2; ++i) {
    REQUIRE_OK(nbk_tensor_create(&probes[i], NBK_U8, i ? test_device() : nbk_cpu(), 1,
                                 (int64_t[]){PROBE_BYTES}, NULL));
  }
  memset(probes[0].view.data, 1, PROBE_BYTES);
  const usage grown = usage_since(start);
  cr_expect(grown.heap > HEAP_SLACK && grown.resident > RESIDENT_SLACK &&
            (grown.device > 0) == test_on_gpu());
  for (int i = 0; i < 2; ++i) nbk_tensor_destroy(&probes[i]);
}

Test(llama_memory, ten_thousand_steps) {
  llama_config config = random_llama_config(32, 2, 1, 32);
  config.experts = (llama_expert_config){4, .top_k = 2, .width = 16, .dense = {true}};
  config.window = 3;
  config.full_attention[1] = true;
  const random_storage plain = {0};
  const llama_source source = random_llama_source(&plain);
  const llama_options options = {.device = test_device(),
                                 .max_batch = BATCH,
                                 .max_length = LENGTH,
                                 .pages = PAGES,
                                 .chunk = 8,
                                 .guesses = GUESSES};
  llama_engine *engine;
  traffic seen = {0};
  REQUIRE_TRUE(llama_open(&engine, &config, &source, &options));
  for (int step = 0; step < WARM_UP_STEPS; ++step) run_step(engine, &seen);
  const usage start = usage_since((usage){0});
  for (int step = 0; step < STEPS; ++step) run_step(engine, &seen);
  const usage grown = usage_since(start);
  cr_expect(grown.heap <= HEAP_SLACK, "the heap grew by %lld bytes", (long long)grown.heap);
  cr_expect(grown.resident <= RESIDENT_SLACK, "%lld more bytes are resident",
            (long long)grown.resident);
  cr_expect(grown.device <= 0, "the GPU has %lld more bytes in use", (long long)grown.device);
  cr_expect(seen.finished > STEPS / 20 && seen.cancelled > STEPS / 20,
            "only %d requests finished and %d were cancelled", (int)seen.finished,
            (int)seen.cancelled);

  for (int64_t id = 0; id <= seen.last_id; ++id) llama_cancel(engine, id);
  const llama_request longest = {(int32_t[]){0}, 1, .steps = LENGTH - 1};
  cr_expect(llama_submit(engine, &longest, &seen.last_id), "pages were lost: %s", llama_error());
  expect_a_probe_to_show();
  llama_close(engine);
}
