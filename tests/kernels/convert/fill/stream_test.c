// What may never change: the stream, and how elements map to it.
#include <float.h>
#include <inttypes.h>

#include "cpp/kernels/convert/fill/stream.h"
#include "tests/kernels/convert/fill/call.h"
#include "tests/support/oracle.h"
#include "tests/support/tolerances.h"

TestSuite(fill_stream, .init = test_require_backend);

// From Random123's tests/kat_vectors. Only the first has a counter that a fill can reach.
Test(fill_stream, published_vectors) {
  static const struct {
    nbk_philox_block counter;
    uint64_t key;
    uint32_t output[4];
  } vectors[] = {
      {{{0, 0, 0, 0}}, 0, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
      {{{~0U, ~0U, ~0U, ~0U}}, UINT64_MAX, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
      {{{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}},
       0x299f31d0a4093822,
       {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
  };
  for (int i = 0; i < COUNT_OF(vectors); ++i) {
    nbk_philox_block block = nbk_philox(vectors[i].counter, vectors[i].key);
    cr_expect_arr_eq(block.words, vectors[i].output, sizeof block);
    block = vectors[i].counter;
    oracle_philox(block.words, vectors[i].key);
    cr_expect_arr_eq(block.words, vectors[i].output, sizeof block);
  }
  // Raw bits are the stream itself, in every format.
  for (nbk_dtype dtype = 1; dtype < NBK_DTYPE_END; ++dtype) {
    nbk_tensor got = fill_on_backend((fill_recipe){BITS, dtype, 0, 0}, 128, 0, 0);
    cr_expect_arr_eq(got.view.data, vectors[0].output, 16, "%s", nbk_dtype_name(dtype));
    nbk_tensor_destroy(&got);
  }
}

Test(fill_stream, null_options_are_zeros) {
  nbk_tensor out;
  REQUIRE_OK(nbk_tensor_create(&out, NBK_U32, test_device(), 0, NULL, NULL));
  REQUIRE_OK(nbk_fill_bits(NULL, &out.view, NULL));
  nbk_tensor got = copy_to_host(&out.view);
  cr_expect_eq(test_get(&got.view, 0), 0x6627e8d5);
  nbk_tensor_destroy(&got);
  nbk_tensor_destroy(&out);
}

// If this fails, users' seeds no longer give their values. Mend the code, never the table.
Test(fill_stream, frozen_values) {
  enum { COUNT = 100000, SEED = 42, OFFSET = 5 };
  static const struct {
    fill_recipe recipe;
    uint64_t first_code;
    uint64_t hash;  // FNV-1a over the codes, each taken as one unit.
  } frozen[] = {
      {{BITS, NBK_F6_E2M3, 0, 0}, 0x3D, 0xE31A0B0068D81F7E},
      {{UNIFORM, NBK_F64, -0.7, 1.9}, 0x3FE45B63CA419C95, 0xBECD5EB7A9D8A26A},
      {{UNIFORM, NBK_F32, 0, 1}, 0x3EA774D8, 0xED36D60032BAF20F},
      {{UNIFORM, NBK_F32, -0.7, 1.9}, 0x3E19F933, 0x52553DE4568C9A88},
      {{UNIFORM, NBK_F16, 0, 1}, 0x36D0, 0x410951B794ED1A2B},
      {{UNIFORM, NBK_BF16, -0.7, 1.9}, 0x3ED0, 0x6044B7A2032981C0},
      {{UNIFORM, NBK_F8_E4M3, -1, 1}, 0xA2, 0xE34ECE0F4EA6B284},
      {{UNIFORM, NBK_F4_E2M1, -6, 6}, 0xA, 0xE446D624B7CF6BEC},
      {{INTEGERS, NBK_I4, -8, 7}, 0x5, 0xF5EE84C1B05A27F9},
      {{INTEGERS, NBK_I8, -3, 12}, 0xA, 0x563BC571DAF0292D},
      {{INTEGERS, NBK_I8, -127, 127}, 0xD4, 0x34321DE3677125FB},
      {{INTEGERS, NBK_I32, 0, 128255}, 0x10177, 0xB640B62DB8A46DF2},
      {{INTEGERS, NBK_I64, -5e18, 5e18}, 0x2D391D871ABB06F0, 0x6A122C36834D6643},
      {{INTEGERS, NBK_F16, -8, 7}, 0x0, 0x6E755E3C91C615A5},
      {{NORMAL, NBK_F64, 0, 1}, 0xBFF06764A86F9596, 0x67C6CB51E8BB93E4},
      {{NORMAL, NBK_F32, 0, 1}, 0xBE05987D, 0x470477CEA6193415},
      {{NORMAL, NBK_BF16, 0.1, 0.02}, 0x3DC7, 0xF12F41222F70DA06},
      {{NORMAL, NBK_I8, 0, 40}, 0xFB, 0xAE8366EC9EC41928},
  };
  for (int i = 0; i < COUNT_OF(frozen); ++i) {
    nbk_tensor got = fill_on_backend(frozen[i].recipe, COUNT, SEED, OFFSET);
    uint64_t hash = 0xCBF29CE484222325;
    for (int j = 0; j < COUNT; ++j) hash = (hash ^ test_get(&got.view, j)) * 0x100000001B3;
    const uint64_t first = test_get(&got.view, 0);
    cr_expect(first == frozen[i].first_code && hash == frozen[i].hash,
              "row %d gives 0x%" PRIX64 ", 0x%" PRIX64, i, first, hash);
    nbk_tensor_destroy(&got);
  }
}

static void check_box_muller(nbk_dtype dtype, int64_t count, uint64_t offset) {
  const long double epsilon = dtype == NBK_F32 ? FLT_EPSILON : DBL_EPSILON;
  nbk_tensor got = fill_on_backend((fill_recipe){NORMAL, dtype, 0, 1}, count, 0, offset);
  for (int64_t i = 0; i < count; ++i) {
    long double radius;
    const long double right = oracle_normal(0, offset, i, oracle_bits(dtype), &radius);
    const long double value = oracle_value(dtype, test_get(&got.view, i));
    REQUIRE(fabsl(value - right) <= NORMAL_EPSILONS * epsilon * radius,
            "%s element %" PRId64 " is %.20Lg, not %.20Lg", nbk_dtype_name(dtype), i, value, right);
  }
  nbk_tensor_destroy(&got);
}

Test(fill_stream, normals_are_box_muller) {
  check_box_muller(NBK_F32, 1000000, 0);
  check_box_muller(NBK_F64, 1000000, 0);
}

// The words of seed 0 at these offsets make u exactly 1, and less than 2^-28.
Test(fill_stream, normals_at_both_ends_of_the_radius) {
  const uint64_t high = 44126575;
  const uint64_t low = 653402648;
  cr_assert_geq(oracle_stream_bits(0, high, 0, 32), 0xFFFFFF80);
  cr_assert_lt(oracle_stream_bits(0, low, 0, 32), 16);
  check_box_muller(NBK_F32, 8, high);
  check_box_muller(NBK_F32, 8, low);
}

// One long fill gives each thread many packets, and each short one gives it two.
Test(fill_stream, normals_do_not_depend_on_the_launch) {
  enum { COUNT = 200000, PART = 1001 };
  const fill_recipe recipe = {NORMAL, NBK_F32, 0, 1};
  nbk_tensor whole = fill_on_backend(recipe, INT64_C(50) * COUNT, 9, 0);
  nbk_tensor parts;
  REQUIRE_OK(nbk_tensor_create(&parts, NBK_F32, test_device(), 1, &(int64_t){COUNT}, NULL));
  for (int64_t done = 0; done < COUNT; done += PART) {
    const int64_t count = nbk_min(PART, COUNT - done);
    const int64_t step = done / PART % 3 == 0 ? -1 : 1;
    const int64_t first = step == 1 ? done : done + count - 1;
    const nbk_fill_options options = {sizeof options, .seed = 9, .first_index = first,
                                      .index_strides = &step};
    nbk_view part;
    REQUIRE_OK(nbk_view_slice(&part, &parts.view, 0, first, count, step));
    REQUIRE_OK(run_recipe(&recipe, NULL, &part, &options));
  }
  nbk_tensor got = copy_to_host(&parts.view);
  cr_expect(memcmp(got.view.data, whole.view.data, COUNT * sizeof(float)) == 0);
  nbk_tensor_destroy(&got);
  nbk_tensor_destroy(&parts);
  nbk_tensor_destroy(&whole);
}
