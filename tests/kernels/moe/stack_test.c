// Each way to pack the same kind of expert, seen through nbk_moe. A case begins with its scheme,
// then T, k, the routed experts, K, W and N.
#include "tests/kernels/moe/call.h"

TestSuite(stack, .init = test_require_backend);

static int64_t route_in_turn(pair_to_route pair) { return pair.token % pair.experts; }

static void check_every_gating(moe_case which) {
  which.tokens = which.routed;
  which.choices = 1;
  which.route = route_in_turn;
  for (which.gating = 0; which.gating < GATINGS; ++which.gating) {
    which.seed = which.gating;
    check_moe(which, test_directly);
  }
}

// A block of 128 rows then holds the end of the gate and the start of up.
Test(stack, blocks_of_rows) {
  check_every_gating((moe_case){"e4m3 blocks", .routed = 2, 150, 200, 140});
  check_every_gating((moe_case){"e5m2 3x32", .routed = 2, 70, 37, 19});
}

Test(stack, a_tensor_scale_for_each_tensor) {
  const char *const schemes[] = {"nvfp4", "nvfp4 dividing", "u4 g128 everything", "i8 tensor"};
  for (int i = 0; i < COUNT_OF(schemes); ++i)
    check_every_gating((moe_case){schemes[i], .routed = 3, 144, 21, 19});
}

Test(stack, all_experts_at_once) {
  // clang-format off
  const moe_case cases[] = {
      {"plain", .routed = 3, 70, 21, 19},
      {"u4 g32 zeros", .routed = 3, 75, 37, 19, .stack_at = TRANSPOSED},
      {"u4 act-order offsets", .routed = 3, 75, 37, 19, .stack_at = REVERSED},
      {"nf4", .routed = 1, 130, 1, 1},
      {"e5m2 3x32", .routed = 3, 70, 21, 18, .stack_at = STRIDED},
      // A scale for all experts, and one for every two or four.
      {"i8 all rows g48", .routed = 3, 100, 21, 19},
      {"e4m3 blocks", .routed = 5, 150, 32, 64},
  };
  // clang-format on
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    moe_case which = cases[i];
    which.flags = AT_ONCE;
    check_every_gating(which);
  }
}

// Gate and up share words on a GPU, and a part may be packed over an older one.
Test(stack, packing_one_part_again_keeps_the_others) {
  const char *const schemes[] = {"u4 g32 zeros", "nvfp4", "i8 row", "plain"};
  for (int i = 0; i < 2 * COUNT_OF(schemes); ++i) {
    moe_call call;
    moe_call_init(&call, (moe_case){schemes[i / 2], 3, 1, 3, 144, 21, 19, .gating = APART,
                                    .route = route_in_turn});
    test_weight *source = test_stack_matrix(&call.up, 1, i % 2).source;
    const weight_scheme *scheme = source->scheme;
    test_weight_destroy(source);
    test_weight_init(source, scheme, NBK_BF16, 21, 144, PADDED, 77);
    for (int j = 0; j < PARTS; ++j) {
      if (source->parts[j].view.dtype) test_tensor_upload(&source->parts[j]);
    }
    const nbk_stack_options options = test_stack_options(&call.up, i % 2);
    REQUIRE_OK(nbk_stack_pack(NULL, &call.up.stack, 1, &source->source, &options));
    test_directly(&call.call, 1);
    moe_call_destroy(&call);
  }
}

Test(stack, needs_its_sources_no_longer) {
  moe_call call;
  moe_call_init(&call, (moe_case){"nf4 g32 zeros", 3, 1, 3, 96, 40, 19, .route = route_in_turn,
                                  .down_scheme = "u4 act-order"});
  for (int i = 0; i < 2 * 3 * PARTS; ++i) {
    const test_stack *stack = i % 2 ? &call.up : &call.down;
    nbk_tensor_destroy(&stack->sources[i / 2 % 3].parts[i / 6].buffer);
  }
  test_directly(&call.call, 1);
  moe_call_destroy(&call);
}

Test(stack, is_sized_and_described_without_data) {
  nbk_quantized like = {.struct_size = sizeof like, .group = {1, 1, 32}};
  like.codes = (nbk_view){.dtype = NBK_F4_E2M1, .rank = 3, .shape = {0, 512, 256}};
  like.scales = (nbk_view){.dtype = NBK_F8_E8M0, .rank = 3, .shape = {0, 512, 8}};
  const nbk_stack_options options = {sizeof options, .part = NBK_STACK_INTERLEAVED};
  uint64_t bytes;
  REQUIRE_OK(nbk_stack_size(&bytes, 5, &like, test_device(), &options));
  const uint64_t least = UINT64_C(5) * 512 * (256 / 2 + 8);
  cr_expect(bytes >= least && bytes < least + least / 8, "%d bytes", (int)bytes);
  test_tensor buffer = create_scratch(SHIFTED, bytes);
  nbk_stack stack;
  REQUIRE_OK(nbk_stack_init(&stack, &buffer.view, 5, &like, &options));
  cr_expect(stack.experts == 5 && stack.rows == 256 && stack.columns == 256);
  REQUIRE_OK(
      nbk_view_init(&like.codes, NULL, NBK_F4_E2M1, test_device(), 3, like.codes.shape, NULL));
  REQUIRE_OK(
      nbk_view_init(&like.scales, NULL, NBK_F8_E8M0, test_device(), 3, like.scales.shape, NULL));
  REQUIRE_OK(nbk_stack_pack(NULL, &stack, 5, &like, &options));
  test_tensor_verify(&buffer, "a stack with nothing packed");
  test_tensor_destroy(&buffer);
}

Test(stack, works_from_a_copy_of_its_buffer) {
  for (int i = 0; moe_kinds[i]; ++i) {
    moe_call call;
    moe_call_init(&call, (moe_case){moe_kinds[i], 3, 1, 3, 144, 21, 19, .gating = i % GATINGS,
                                    .route = route_in_turn});
    test_stack *stacks[] = {&call.up, &call.down};
    nbk_tensor copies[2];
    for (int j = 0; j < 2; ++j) {
      nbk_stack_label label;
      REQUIRE_OK(nbk_stack_get_label(&label, &stacks[j]->stack, &stacks[j]->buffer.view));
      copies[j] = move_buffer(&stacks[j]->buffer);
      REQUIRE_OK(nbk_stack_attach(&stacks[j]->stack, &copies[j].view, &label));
    }
    test_directly(&call.call, 1);
    for (int j = 0; j < 2; ++j) nbk_tensor_destroy(&copies[j]);
    moe_call_destroy(&call);
  }
}
