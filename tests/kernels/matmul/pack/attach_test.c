// A packed weight works from a copy of its buffer, and from nothing else.
#include "cpp/kernels/common/weight/label.h"
#include "cpp/kernels/common/weight/seal.h"
#include "tests/kernels/matmul/call.h"

TestSuite(weight_attach, .init = test_require_backend);

Test(weight_attach, every_scheme_multiplies_from_a_copy) {
  uint64_t seed = 0;
  for (const weight_scheme *scheme = weight_schemes; scheme->name; ++scheme) {
    if (!scheme->codes && !scheme->is_packed) continue;
    ++seed;
    matmul_call call;
    matmul_call_init(&call, (matmul_case){scheme->name, 3, 19, 272, .seed = seed,
                                          .weight_at = seed % 2 ? DENSE : SHIFTED});
    test_weight *weight = &call.weights[0];
    nbk_weight_label label;
    REQUIRE_OK(nbk_weight_get_label(&label, &weight->weight, &weight->buffer.view));
    nbk_tensor copy = move_buffer(&weight->buffer);
    REQUIRE_OK(nbk_weight_attach(&weight->weight, &copy.view, &label));
    test_directly(&call.call, seed);
    nbk_weight_label again;
    REQUIRE_OK(nbk_weight_get_label(&again, &weight->weight, &copy.view));
    EXPECT(memcmp(&again, &label, sizeof label) == 0, "%s: the copy's label", scheme->name);
    nbk_tensor_destroy(&copy);
    matmul_call_destroy(&call);
  }
}

static nbk_tensor pack_aligned(test_weight *made, nbk_weight_label *label) {
  REQUIRE_OK(test_weight_make(made, false, NULL));
  const nbk_weight_pack_options options = {sizeof options, made->scheme->pack_flags};
  nbk_tensor buffer;
  REQUIRE_OK(nbk_tensor_create(&buffer, NBK_U8, test_device(), 1, made->buffer.view.shape, NULL));
  REQUIRE_OK(nbk_weight_pack(NULL, &made->weight, &buffer.view, &made->source, &options));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
  REQUIRE_OK(nbk_weight_get_label(label, &made->weight, &buffer.view));
  return buffer;
}

Test(weight_attach, the_label_is_known_before_packing) {
  for (const weight_scheme *scheme = weight_schemes; scheme->name; ++scheme) {
    if (!scheme->codes && !scheme->is_packed) continue;
    test_weight made;
    test_weight_init(&made, scheme, NBK_F16, 19, 272, TRANSPOSED, 1);
    const nbk_weight_pack_options options = {sizeof options, scheme->pack_flags};
    nbk_weight_label before;
    nbk_weight_label after;
    REQUIRE_OK(nbk_weight_packed_label(&before, &made.source, test_device(), &options));
    nbk_tensor buffer = pack_aligned(&made, &after);
    EXPECT(memcmp(&before, &after, sizeof after) == 0, "%s", scheme->name);
    nbk_tensor_destroy(&buffer);
    test_weight_destroy(&made);
  }
}

// As another build or card would have written it.
static nbk_weight_label with_word(nbk_weight_label label, int word, uint64_t value) {
  label.opaque[word] = value;
  label.opaque[0] = nbk_checksum(1, label.opaque + 1, NBK_LABEL_WORDS - 1);
  return label;
}

Test(weight_attach, anything_else_is_refused) {
  enum { BUILD_WORD = 1, ARCHITECTURE_WORD = 6 };
  test_weight made;
  test_weight_init(&made, weight_scheme_named("i8 g32"), NBK_F16, 6, 96, DENSE, 1);
  nbk_weight_label label;
  nbk_tensor buffer = pack_aligned(&made, &label);
  nbk_weight out = made.weight;
  nbk_view view = buffer.view;
  EXPECT_REFUSAL(nbk_weight_attach(&out, &view, NULL), NBK_INVALID, "label is NULL");
  EXPECT_REFUSAL(nbk_weight_attach(&out, NULL, &label), NBK_INVALID, "buffer is NULL");
  nbk_weight_label other = {{0}};
  EXPECT_REFUSAL(nbk_weight_attach(&out, &view, &other), NBK_INVALID, "label was changed");
  other = label;
  other.opaque[9] ^= 4;
  EXPECT_REFUSAL(nbk_weight_attach(&out, &view, &other), NBK_INVALID, "label was changed");
  other = with_word(label, BUILD_WORD, label.opaque[BUILD_WORD] + 1);
  EXPECT_REFUSAL(nbk_weight_attach(&out, &view, &other), NBK_UNSUPPORTED, "another build");
  other = with_word(label, ARCHITECTURE_WORD, label.opaque[ARCHITECTURE_WORD] >> 32 << 32 | 75);
  EXPECT_REFUSAL(nbk_weight_attach(&out, &view, &other), NBK_UNSUPPORTED, "packed on sm_75");
  nbk_stack stack;
  nbk_stack_label of_stack;
  memcpy(&of_stack, &label, sizeof label);
  EXPECT_REFUSAL(nbk_stack_attach(&stack, &view, &of_stack), NBK_INVALID, "that of a weight");
  view.device = (nbk_device){test_on_gpu() ? NBK_DEVICE_CPU : NBK_DEVICE_CUDA, 0};
  EXPECT_REFUSAL(nbk_weight_attach(&out, &view, &label), NBK_UNSUPPORTED, "move it back");
  REQUIRE_OK(nbk_view_slice(&view, &buffer.view, 0, 0, buffer.view.shape[0] - 257, 1));
  EXPECT_REFUSAL(nbk_weight_attach(&out, &view, &label), NBK_INVALID, "the label needs");
  REQUIRE_OK(nbk_view_slice(&view, &buffer.view, 0, 1, buffer.view.shape[0] - 1, 1));
  EXPECT_REFUSAL(nbk_weight_attach(&out, &view, &label), NBK_INVALID, "aligned alike");
  EXPECT_REFUSAL(nbk_weight_get_label(&other, &out, &view), NBK_INVALID, "not the one that holds");
  cr_expect(memcmp(&out, &made.weight, sizeof out) == 0, "a refusal changed the weight");
  REQUIRE_OK(nbk_weight_init_quantized(&out, &made.source));
  EXPECT_REFUSAL(nbk_weight_get_label(&other, &out, &buffer.view), NBK_INVALID, "used in place");
  const nbk_device pinned = {NBK_DEVICE_PINNED, 0};
  EXPECT_REFUSAL(nbk_weight_packed_label(&other, &made.source, pinned, NULL), NBK_UNSUPPORTED,
                 "pinned");
  nbk_tensor_destroy(&buffer);
  test_weight_destroy(&made);
}
