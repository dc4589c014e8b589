#include "tests/support/harness.h"

#include <pthread.h>
#include <stdio.h>

// NOLINTBEGIN(bugprone-macro-parentheses): `tensor` is being declared.
#define EACH(tensor, list)                                                                   \
  for (test_tensor *const *tensor = (list); tensor < (list) + TEST_MOST_OPERANDS && *tensor; \
       ++tensor)
// NOLINTEND(bugprone-macro-parentheses)

// No op sets this bit of the status word, and none may clear it.
enum { THREAD_REPEATS = 50, FOREIGN_BIT = 1 << 20 };

// Of the runs that have been prepared since the status word was last checked.
static uint32_t predicted_faults;
static bool is_without_word;

const nbk_view *test_add_input(test_call *call, test_tensor *tensor, nbk_dtype dtype,
                               test_layout layout) {
  test_tensor **next = call->inputs;
  while (*next) ++next;
  *next = tensor;
  *tensor = test_tensor_create(dtype, layout);
  return &tensor->view;
}

void test_predict_fault(uint32_t bits) { predicted_faults |= bits; }

bool test_poisons(void) { return is_without_word && test_on_gpu(); }

static test_tensor create_word(void) {
  test_tensor word = test_tensor_create(NBK_U32, CONTIGUOUS(1));
  test_tensor_scramble(&word, &(uint64_t){0});
  test_set(&word.expected, 0, FOREIGN_BIT);
  test_tensor_upload(&word);
  return word;
}

// Also clears it.
static void verify_word(test_tensor *word, const char *label) {
  char about[sizeof(test_call){0}.label + 32];
  snprintf(about, sizeof about, "the status word of %s", label);
  test_set(&word->expected, 0, FOREIGN_BIT | predicted_faults);
  test_tensor_verify(word, about);
  test_set(&word->expected, 0, FOREIGN_BIT);
  test_tensor_upload(word);
  predicted_faults = 0;
}

static void complement_elements(const test_tensor *output) {
  const nbk_view *view = &output->expected;
  for (int64_t i = 0; i < nbk_view_count(view); ++i) {
    if (!output->kept || !output->kept[i]) test_set(view, i, ~test_get(view, i));
  }
}

// An element that the op leaves unwritten must not pass, not even as some other NaN.
static void upload_poisoned(test_tensor *output) {
  if (output->estimates) {
    for (int64_t i = 0; i < nbk_view_count(&output->view); ++i)
      test_set(&output->expected, i, UINT64_MAX);
    test_tensor_upload(output);
    return;
  }
  complement_elements(output);
  test_tensor_upload(output);
  complement_elements(output);
}

static void prepare(const test_call *call, uint64_t seed) {
  EACH(input, call->inputs) test_tensor_scramble(*input, &seed);
  EACH(output, call->outputs) test_tensor_scramble(*output, &seed);
  call->fill(call, &seed);
  call->predict(call);
  EACH(input, call->inputs) test_tensor_upload(*input);
  EACH(output, call->outputs) upload_poisoned(*output);
}

static void run(const test_call *call, const nbk_exec *exec) {
  EXPECT(call->run(call, exec) == NBK_OK, "%s: %s", call->label, nbk_last_error());
}

static void verify(const test_call *call, void *stream) {
  REQUIRE(nbk_synchronize(test_device(), stream) == NBK_OK, "%s: %s", call->label,
          nbk_last_error());
  EACH(output, call->outputs) test_tensor_verify(*output, call->label);
  EACH(input, call->inputs) test_tensor_verify(*input, call->label);
}

// The same call, with a label that says how it is run.
static test_call with_note(const test_call *call, const char *note) {
  test_call noted = *call;
  const size_t used = strlen(noted.label);
  snprintf(noted.label + used, sizeof noted.label - used, ", %s", note);
  return noted;
}

// Makes `late` hold noise until the next kernel but one on the stream. The caller destroys `saved`.
static void make_late(test_tensor *late, nbk_tensor *saved, uint64_t seed, const nbk_exec *exec) {
  const nbk_view *buffer = &late->buffer.view;
  test_tensor noise = test_tensor_create_on(nbk_cpu(), NBK_U8, CONTIGUOUS(buffer->shape[0]));
  test_tensor_scramble(&noise, &seed);
  REQUIRE_OK(nbk_tensor_create(saved, NBK_U8, test_device(), 1, buffer->shape, NULL));
  REQUIRE_OK(nbk_copy(exec, &saved->view, buffer));
  REQUIRE_OK(nbk_copy(exec, buffer, &noise.expected));
  REQUIRE_OK(nbk_synchronize(test_device(), exec->stream));
  test_tensor_destroy(&noise);
  test_copy_late(exec->stream, buffer->data, saved->view.data, buffer->shape[0]);
}

static void expect_refusal_on_cpu(const test_call *call, const nbk_exec *exec) {
  EACH(output, call->outputs) {
    const nbk_view *buffer = &(*output)->buffer.view;
    REQUIRE_OK(nbk_copy(NULL, &(*output)->expected_buffer.view, buffer));
  }
  EXPECT(call->run(call, exec) == NBK_INVALID, "%s is not refused", call->label);
  EACH(output, call->outputs) {
    const nbk_view *buffer = &(*output)->buffer.view;
    EXPECT(
        memcmp(buffer->data, (*output)->expected_buffer.view.data, (size_t)buffer->shape[0]) == 0,
        "%s wrote before it refused", call->label);
  }
}

// Runs a prepared call. `exec` may be NULL, unless there is a `late`.
static void run_and_verify(const test_call *call, const nbk_exec *exec, test_tensor *late,
                           uint64_t seed) {
  void *stream = exec ? exec->stream : NULL;
  nbk_tensor saved = {0};
  if (late) make_late(late, &saved, seed, exec);
  if (is_without_word && !test_on_gpu()) {
    expect_refusal_on_cpu(call, exec);
  } else {
    run(call, exec);
    if (is_without_word) {
      EXPECT(nbk_synchronize(test_device(), stream) == NBK_INVALID, "%s is not reported",
             call->label);
    }
    verify(call, stream);
  }
  nbk_tensor_destroy(&saved);
}

// A sound call gets no status word. One with a fault runs without and then with one.
static void test_launched(const test_call *call, const nbk_exec *exec, test_tensor *late,
                          uint64_t seed) {
  prepare(call, seed);
  if (!predicted_faults) {
    run_and_verify(call, exec, late, seed);
    return;
  }
  const test_call noted = with_note(call, "with no status word");
  is_without_word = true;
  prepare(call, seed);
  run_and_verify(&noted, exec, late, seed);
  is_without_word = false;

  test_tensor word = create_word();
  nbk_exec watched = exec ? *exec : nbk_exec_on(NULL);
  watched.device_status = word.view.data;
  prepare(call, seed);
  run_and_verify(call, &watched, late, seed);
  verify_word(&word, call->label);
  test_tensor_destroy(&word);
}

void test_directly(const test_call *call, uint64_t seed) { test_launched(call, NULL, NULL, seed); }

void test_overlapped(const test_call *call, test_tensor *late, uint64_t seed, void *stream) {
  nbk_exec exec = nbk_exec_on(stream);
  exec.flags = NBK_EXEC_OVERLAP;
  char note[64];
  snprintf(note, sizeof note, "overlapped with a late %s of %lld elements",
           nbk_dtype_name(late->view.dtype), (long long)nbk_view_count(&late->view));
  const test_call noted = with_note(call, note);
  test_launched(&noted, &exec, late, seed);
}

static void test_replayed(const test_call *call, uint64_t seed, void *stream) {
  test_tensor word = create_word();
  nbk_exec exec = nbk_exec_on(stream);
  exec.device_status = word.view.data;
  int nodes;
  test_capture_begin(stream);
  run(call, &exec);
  void *graph = test_capture_end(stream, &nodes);
  const bool is_empty = nbk_view_count(&call->outputs[0]->view) == 0;
  REQUIRE(is_empty == (nodes == 0), "%s: the graph has %d nodes", call->label, nodes);
  for (uint64_t replay = 0; replay < 2; ++replay) {
    prepare(call, seed + replay);
    test_graph_launch(graph, stream);
    verify(call, stream);
    verify_word(&word, call->label);
  }
  test_graph_destroy(graph);
  test_tensor_destroy(&word);
}

void test_every_way(const test_call *call, uint64_t seed) {
  test_directly(call, seed);
  void *stream = test_stream_create();
  EACH(input, call->inputs) {
    if (!(*input)->is_constant) test_overlapped(call, *input, seed + 1, stream);
  }
  const test_call replayed = with_note(call, "from a graph");
  if (test_on_gpu()) test_replayed(&replayed, seed + 2, stream);
  test_stream_destroy(stream);
}

typedef struct thread_call {
  const test_call *call;
  uint32_t *word;
} thread_call;

// Returns NULL on success. Criterion's assertions belong to the main thread.
static void *repeat(void *argument) {
  const thread_call *own = argument;
  const test_call *call = own->call;
  nbk_exec exec = nbk_exec_on(test_stream_create());
  exec.device_status = own->word;
  bool good = true;
  for (int i = 0; i < THREAD_REPEATS; ++i) good &= call->run(call, &exec) == NBK_OK;
  good &= nbk_synchronize(test_device(), exec.stream) == NBK_OK;
  test_stream_destroy(exec.stream);
  return good ? NULL : argument;
}

void test_in_two_threads(const test_call *first, const test_call *second) {
  test_tensor word = create_word();
  thread_call both[] = {{first, word.view.data}, {second, word.view.data}};
  pthread_t threads[2];
  for (int i = 0; i < 2; ++i) prepare(both[i].call, (uint64_t)i);
  for (int i = 0; i < 2; ++i) cr_assert_eq(pthread_create(&threads[i], NULL, repeat, &both[i]), 0);
  for (int i = 0; i < 2; ++i) {
    void *failed;
    cr_assert_eq(pthread_join(threads[i], &failed), 0);
    cr_assert_null(failed, "%s failed in a thread", both[i].call->label);
  }
  for (int i = 0; i < 2; ++i) verify(both[i].call, NULL);
  verify_word(&word, first->label);
  test_tensor_destroy(&word);
}
