// check_attention on a generated layer, whose double-precision result stands in for PyTorch's.
#include <nibkern/io/safetensors.h>

#include "tests/models/attention_layer.h"
#include "tests/support/backend.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/tools/program.h"

#define CHECK_ATTENTION "\"$ROOT/tests/models/check_attention\" --device $DEVICE "

enum { TOKENS = 150, QUERIES = 7, SIZE = 64 };
enum { Q, K, V, OUT, POSITIONS, TENSORS };
typedef enum fault { SOUND, WRONG_RESULT, BAD_POSITION, NO_LAYER } fault;

static void set_up(void) {
  test_require_backend();
  test_enter_scratch_folder();
}

TestSuite(model_attention, .init = set_up, .fini = test_remove_scratch_folder);

static void save(const nbk_tensor *tensors, int first) {
  const char *names[] = {"layers.3.q", "layers.3.k", "layers.3.v", "layers.3.out", "positions"};
  nbk_safetensors_entry entries[TENSORS];
  for (int i = 0; i < TENSORS; ++i) {
    const nbk_view *view = &tensors[i].view;
    entries[i] = (nbk_safetensors_entry){names[i], 0, nbk_safetensors_type(view->dtype),
                                         view->shape, .rank = view->rank};
  }
  const nbk_safetensors_contents contents = {entries + first, TENSORS - first, NULL, 0};
  nbk_safetensors_writer *writer;
  REQUIRE_OK(nbk_safetensors_create(&writer, "layer.safetensors", &contents));
  for (int i = first; i < TENSORS; ++i) {
    const nbk_view *view = &tensors[i].view;
    REQUIRE_OK(
        nbk_safetensors_append(writer, i - first, view->data, (uint64_t)nbk_view_bytes(view)));
  }
  REQUIRE_OK(nbk_safetensors_commit(writer));
}

static void write_layer(fault which) {
  int32_t positions[QUERIES] = {30, 31, 32, 33, 34, TOKENS - 2, TOKENS - 1};
  nbk_tensor all[TENSORS] = {0};
  REQUIRE_OK(nbk_view_init(&all[POSITIONS].view, positions, NBK_I32, nbk_cpu(), 1,
                           (int64_t[]){QUERIES}, NULL));
  for (int i = Q; i <= V; ++i) {
    const int64_t shape[] = {i == Q ? QUERIES : TOKENS, i == Q ? 6 : 2, SIZE};
    const nbk_fill_options seed = {.struct_size = sizeof seed, .seed = (uint64_t)i};
    REQUIRE_OK(nbk_tensor_create(&all[i], NBK_BF16, nbk_cpu(), 3, shape, NULL));
    REQUIRE_OK(nbk_fill_normal(NULL, &all[i].view, 0, 1, &seed));
  }
  all[OUT] = attend_exactly(
      &(attention_layer){all[POSITIONS].view, all[Q].view, all[K].view, all[V].view});
  if (which == WRONG_RESULT) *(double *)all[OUT].view.data += 0.25;
  if (which == BAD_POSITION) positions[QUERIES - 1] = TOKENS;
  save(all, which == NO_LAYER ? POSITIONS : Q);
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&all[i]);
}

Test(model_attention, every_cache_type) {
  write_layer(SOUND);
  expect_shell(CHECK_ATTENTION "layer.safetensors", 0, "All within the limits; layers: 1");
}

Test(model_attention, one_wrong_element_is_a_failure) {
  write_layer(WRONG_RESULT);
  expect_shell(CHECK_ATTENTION "layer.safetensors", 1, "Layer 3, bf16: the error against PyTorch");
}

Test(model_attention, bad_input_is_a_failure) {
  expect_shell(CHECK_ATTENTION, 2, "Usage");
  write_layer(BAD_POSITION);
  expect_shell(CHECK_ATTENTION "layer.safetensors", 1, "do not fit together");
  write_layer(NO_LAYER);
  expect_shell(CHECK_ATTENTION "layer.safetensors", 1, "has no layer");
}
