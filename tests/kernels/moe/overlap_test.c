// Launch overlap, graphs and threads.
#include "tests/kernels/moe/call.h"

TestSuite(moe_overlap, .init = test_require_backend);

// Each fill has the next kind of routing.
static int64_t route_anew(pair_to_route pair) {
  static router *const routers[] = {route_evenly, route_to_the_last, route_nowhere, route_skewed};
  static unsigned fills;
  fills += pair.token == 0 && pair.choice == 0;
  return routers[fills % COUNT_OF(routers)](pair);
}

Test(moe_overlap, in_every_way) {
  // clang-format off
  const moe_case cases[] = {
      {"mxfp4", 1, 4, 8, 160, 96, 160, EVERY_STEP, NBK_ACTIVATION_SWIGLU_OAI, INTERLEAVED, .shared = 1},
      {"u4 act-order", 20, 2, 6, 200, 140, 40, EVERY_STEP, NBK_ACTIVATION_SILU, .shared = 1, .x = NBK_F16},
      {"plain", 130, 2, 4, 136, 40, 40, EVERY_STEP, NBK_ACTIVATION_SILU, .shared = 1},
      {"i4 g128", 4, 2, 4, 128, 40, .flags = OVER_X | OVER_RESIDUAL | NORM},
  };
  // clang-format on
  for (int i = 0; i < COUNT_OF(cases); ++i) check_moe(cases[i], test_every_way);
}

// A turn has seven fills on a GPU, so the four graphs start on different kinds.
Test(moe_overlap, one_graph_serves_any_routing) {
  for (int64_t tokens = 2; tokens < 200; tokens *= 9) {
    moe_call call;
    moe_call_init(&call, (moe_case){"i4 g32", tokens, 3, 6, 96, 40, 40, .route = route_anew});
    for (uint64_t seed = 0; seed < 4; ++seed) {
      test_directly(&call.call, seed);
      test_every_way(&call.call, seed);
    }
    moe_call_destroy(&call);
  }
}

Test(moe_overlap, from_two_threads) {
  moe_call first;
  moe_call second;
  moe_call_init(&first, (moe_case){"i4 g32", 3, 2, 5, 96, 40, 40, EVERY_STEP, .seed = 1});
  moe_call_init(&second, (moe_case){"plain", 70, 2, 3, 64, 24, 40, .seed = 2});
  test_in_two_threads(&first.call, &second.call);
  moe_call_destroy(&first);
  moe_call_destroy(&second);
}
