// nbk_cache_append against a separate norm and rotation and the quantizer's oracle, bit for bit.
#include "tests/kernels/attention/kv_cache/append_call.h"
#include "tests/support/random.h"

TestSuite(cache, .init = test_require_backend);

Test(cache, append_of_every_scheme) {
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    check_append((append_case){i, {3, 4, 2, 128, false, 0}, NBK_BF16, 0, NBK_F32, 0});
    check_append((append_case){i, {13, 1, 3, 72, true, 0}, NBK_F16, 0, NBK_F32, BAD_SLOT});
    check_append((append_case){i, {2, 5, 2, 96, true, 0}, NBK_BF16, 24, NBK_BF16, i % 2});
    check_append((append_case){i, {1, 10, 2, 66, false, 0}, NBK_F32, 7, NBK_F16, i % 2});
    check_append((append_case){i, {3, 3, 2, 64, true, 1 + i % 7}, NBK_F16, 32, NBK_F32, 0});
  }
  check_append((append_case){0, {3, 4, 2, 7, false, 0}, NBK_F16, 2, NBK_F32, IN_PLACE});
  check_append((append_case){2, {3, 4, 2, 32, false, 0}, NBK_BF16, 16, NBK_F32, STRIDED});
  check_append((append_case){3, {3, 4, 1, 512, false, 0}, NBK_BF16, 32, NBK_F32, 0});
  check_append((append_case){2, {3, 4, 1, LARGEST_HEAD, false, 0}, NBK_BF16, 32, NBK_F32, 0});
}

Test(cache, append_with_every_rope) {
  for (unsigned i = 0; i < 2; ++i) {
    for (int32_t shift = 0; shift < 2; ++shift) {
      check_append(
          (append_case){1, {3, 4, 2, 128, false, shift}, NBK_BF16, 64, NBK_F32, i | IN_PLACE});
      check_append(
          (append_case){2, {3, 4, 2, 72, false, shift}, NBK_F16, 8, NBK_F16, i | IN_PLACE});
      check_append(
          (append_case){5, {3, 4, 2, 80, false, shift}, NBK_F16, 40, NBK_F32, i | BAD_POSITION});
      check_append((append_case){
          3, {3, 4, 1, 256, false, shift}, NBK_BF16, 32, NBK_F32, i | NO_Q | BAD_SLOT});
    }
  }
}

Test(cache, append_in_every_way) {
  check_append((append_case){1, {3, 4, 2, 64, false, 0}, NBK_BF16, 0, NBK_F32, EVERY_WAY});
  check_append((append_case){1, {3, 4, 2, 64, false, 0}, NBK_F16, 32, NBK_F32, EVERY_WAY});
  check_append((append_case){3, {3, 4, 2, 20, true, 0}, NBK_F32, 5, NBK_F32, EVERY_WAY});
}

Test(cache, append_with_constant_indices) {
  const unsigned others[] = {0, INTERLEAVED | BAD_SLOT, IN_PLACE, BAD_POSITION};
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    const unsigned flags = EVERY_WAY | CONSTANT | others[i % COUNT_OF(others)];
    check_append((append_case){
        i, {3, 4, 2, 64, false, 0}, NBK_BF16, i % 5 == 4 && i % 4 < 2 ? 0 : 32, NBK_F32, flags});
  }
}

Test(cache, append_in_two_threads) {
  append both[2];
  const test_call calls[] = {
      append_create(&both[0], (append_case){1, {3, 4, 2, 64, false, 0}, NBK_BF16, 32, NBK_F32, 0}),
      append_create(&both[1], (append_case){3, {3, 4, 2, 20, true, 0}, NBK_F32, 5, NBK_F16, 0})};
  test_in_two_threads(&calls[0], &calls[1]);
  for (int i = 0; i < 2; ++i) append_destroy(&both[i]);
}

// Some of these fill several blocks of the GPU's kernels.
Test(cache, append_of_random_shapes) {
  uint64_t random = 5;
  const nbk_dtype plains[] = {NBK_BF16, NBK_F16, NBK_BF16, NBK_F32};
  for (int i = 0; i < 3 * CACHE_SCHEMES; ++i) {
    const int32_t grain = i % 4 ? 8 : 2;
    append_case which = {i % CACHE_SCHEMES, .plain = plains[random_int(&random, 0, 3)]};
    // Slots are 7 apart, so no capacity may be a multiple of 7.
    which.shape.pages = random_int(&random, 3, 6);
    which.shape.page_size = random_int(&random, 3, 6);
    which.shape.heads = random_int(&random, 1, Q_HEADS);
    const int32_t head_size = grain * random_int(&random, 1, 256 / grain);
    which.shape.head_size = head_size;
    which.shape.is_head_major = random_int(&random, 0, 1);
    which.pairs = (int64_t)grain * random_int(&random, 0, head_size / 2 / grain);
    which.table = random_int(&random, 0, 1) ? NBK_F32 : which.plain;
    which.flags = (unsigned)random_int(&random, 0, 1) * INTERLEAVED | (i % 3 ? 0 : BAD_SLOT);
    check_append(which);
  }
}

// The head sizes have blocks of each size, which groups cut, fill and hold several of.
Test(cache, append_with_hadamard) {
  const append_extras rotated = {.k.is_rotated = true};
  const int64_t sizes[] = {8, 64, 72, 80, 96, 128, 192, 512, LARGEST_HEAD};
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    if (cache_schemes[i].scaling == UNSCALED) continue;
    for (int j = 0; j < COUNT_OF(sizes); ++j) {
      const cache_shape shape = {3, 4, sizes[j] < 512 ? 3 : 1, sizes[j], j % 2, 0};
      const nbk_dtype plain = (i + j) % 2 ? NBK_F16 : NBK_BF16;
      check_append_with((append_case){i, shape, plain, j % 3 ? 32 : 0, NBK_F32, i % 2}, rotated);
    }
    check_append_with((append_case){i, {3, 4, 2, 64, false, 1}, NBK_F32, 7, NBK_F16, BAD_POSITION},
                      rotated);
    check_append_with(
        (append_case){i,
                      {3, 4, 2, 128, false, 0},
                      i % 2 ? NBK_F16 : NBK_BF16,
                      64,
                      NBK_F32,
                      EVERY_WAY | CONSTANT | (i % 3 ? IN_PLACE : BAD_POSITION | BAD_SLOT)},
        rotated);
  }
  check_append_with(
      (append_case){6, {3, 4, 2, 64, false, 0}, NBK_BF16, 0, NBK_F32, EVERY_WAY | CONSTANT},
      rotated);
}

Test(cache, append_with_a_rope_offset) {
  for (unsigned i = 0; i < 2; ++i) {
    for (int32_t shift = 0; shift < 2; ++shift) {
      const cache_shape shape = {3, 4, 2, 88, false, shift};
      check_append_with((append_case){0, shape, NBK_BF16, 16, NBK_F32, i | IN_PLACE},
                        (append_extras){.offset = 8});
      check_append_with((append_case){1, shape, NBK_F16, 8, NBK_F16, i | BAD_POSITION},
                        (append_extras){.offset = 72});
      check_append_with((append_case){2, shape, NBK_BF16, 24, NBK_F32, i},
                        (append_extras){.k.is_rotated = true, .offset = 40, .q_skipped = 16});
      check_append_with((append_case){3, shape, NBK_BF16, 8, NBK_F32, i | IN_PLACE},
                        (append_extras){.offset = 3});
      check_append_with((append_case){4, shape, NBK_BF16, 8, NBK_F32, i | IN_PLACE},
                        (append_extras){.offset = 72, .q_skipped = 5});
    }
  }
}

Test(cache, append_of_mla_rows) {
  const unsigned flags[] = {BAD_SLOT, IN_PLACE, BAD_POSITION, EVERY_WAY | CONSTANT | IN_PLACE};
  // q is absorbed, as in a prefill, or its rotary part alone.
  const int64_t skipped[] = {0, 384, 512, 0};
  for (int i = 0; i < COUNT_OF(flags); ++i) {
    for (int variant = 0; variant < 4; ++variant) {
      append_case which = {0,
                           {3, 4, 1, LARGEST_HEAD, false, variant == 2},
                           variant == 1 ? NBK_F16 : NBK_BF16,
                           32,
                           NBK_F32,
                           flags[i] | NO_V | INTERLEAVED};
      append_extras extras = {.offset = 512, .q_skipped = skipped[i]};
      if (variant == 3) {
        which.pairs = 0;
        which.flags &= ~(unsigned)IN_PLACE;
      }
      check_append_with(which, extras);
      which.scheme = MLA_SCHEME;
      extras.k.tail = 64;
      check_append_with(which, extras);
    }
  }
}

// Beside V, with other scales, and with pairs that have an element on each side of its start.
Test(cache, append_with_other_tails) {
  const int schemes[] = {1, 3, MLA_SCHEME};
  const int64_t tails[] = {2, 8, 14, 40};
  for (int i = 0; i < COUNT_OF(schemes) * COUNT_OF(tails); ++i) {
    const int64_t tail = tails[i % COUNT_OF(tails)];
    const cache_shape shape = {3, 4, 2, 192 + tail, i % 2, 0};
    check_append_with((append_case){schemes[i / COUNT_OF(tails)], shape, NBK_F16, 16, NBK_F32, 0},
                      (append_extras){.k.tail = tail, .offset = 160 + tail});
  }
  check_append_with((append_case){3, {3, 4, 2, 65, false, 0}, NBK_F32, 2, NBK_F32, 0},
                    (append_extras){.k.tail = 1, .offset = 61});
}

Test(cache, append_of_long_heads) {
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    check_append(
        (append_case){i, {3, 4, 2, 512, false, 0}, NBK_F16, 64, NBK_F32, i % 2 ? NO_V : 0});
    check_append((append_case){
        i, {3, 4, 2, LARGEST_HEAD, true, 0}, NBK_BF16, 288, NBK_F32, i % 2 ? 0 : NO_V});
  }
}

Test(cache, append_with_norms_in_every_way) {
  check_append((append_case){
      0, {3, 4, 2, 128, false, 0}, NBK_BF16, 64, NBK_F32, NORMS | EVERY_WAY | CONSTANT | IN_PLACE});
  check_append_with(
      (append_case){1, {3, 4, 2, 64, false, 0}, NBK_F16, 32, NBK_F32, NORMS | EVERY_WAY},
      (append_extras){.norm = NBK_F32});
  check_append_with(
      (append_case){
          3, {3, 4, 2, 128, false, 0}, NBK_BF16, 16, NBK_F32, NORMS | EVERY_WAY | CONSTANT},
      (append_extras){.k.is_rotated = true});
  check_append(
      (append_case){3, {3, 4, 2, 20, true, 0}, NBK_F32, 5, NBK_F32, NORMS | EVERY_WAY | IN_PLACE});
}

// Heads that fill a power of two of lanes, leave some idle, and are too long for a warp.
Test(cache, append_with_norms_of_every_scheme) {
  const int64_t sizes[] = {16, 64, 72, 96, 128, 256, 512, LARGEST_HEAD};
  const unsigned flags[] = {NORMS, NORMS | INTERLEAVED | IN_PLACE, Q_NORM | BAD_SLOT, K_NORM,
                            NORMS | BAD_POSITION};
  const nbk_dtype norms[] = {NBK_BF16, NBK_F32, NBK_F16};
  uint64_t random = 3;
  for (int i = 0; i < CACHE_SCHEMES * COUNT_OF(sizes); ++i) {
    const int scheme = i / COUNT_OF(sizes);
    const int64_t size = sizes[i % COUNT_OF(sizes)];
    const cache_shape shape = {3, 4, size < 512 ? 3 : 1, size, scheme % 2, 0};
    const int64_t pairs = random_int(&random, 0, 1) ? size / 16 * 8 : 8;
    const nbk_dtype plain = random_int(&random, 0, 1) ? NBK_F16 : NBK_BF16;
    const bool is_rotated =
        cache_schemes[scheme].scaling != UNSCALED && random_int(&random, 0, 2) == 0;
    check_append_with(
        (append_case){scheme, shape, plain, pairs, NBK_F32, flags[i % COUNT_OF(flags)]},
        (append_extras){.k.is_rotated = is_rotated, .norm = norms[i % COUNT_OF(norms)]});
  }
}

Test(cache, append_with_norms_in_less_common_forms) {
  for (int32_t shift = 0; shift < 2; ++shift) {
    const cache_shape shape = {3, 4, 2, 88, false, shift};
    check_append((append_case){1, shape, NBK_BF16, 0, NBK_F32, K_NORM});
    check_append((append_case){0, shape, NBK_F16, 16, NBK_F32, K_NORM | NO_Q});
    check_append((append_case){2, shape, NBK_F32, 7, NBK_F16, NORMS | STRIDED | IN_PLACE});
    check_append_with((append_case){0, shape, NBK_BF16, 16, NBK_F32, NORMS | IN_PLACE},
                      (append_extras){.offset = 8, .has_strided_norms = shift});
    check_append_with((append_case){2, shape, NBK_BF16, 24, NBK_F32, NORMS | IN_PLACE},
                      (append_extras){.k.is_rotated = true, .offset = 40, .q_skipped = 16});
  }
  check_append_with((append_case){0, {3, 4, 2, 64, false, 0}, NBK_BF16, 32, NBK_F32, NORMS},
                    (append_extras){.has_strided_norms = true});
  for (unsigned norms = Q_NORM; norms <= NORMS; norms += Q_NORM) {
    check_append_with((append_case){MLA_SCHEME,
                                    {3, 4, 1, LARGEST_HEAD, false, 0},
                                    NBK_BF16,
                                    32,
                                    NBK_F32,
                                    norms | NO_V | INTERLEAVED},
                      (append_extras){.k.tail = 64, .offset = 512, .q_skipped = 384});
  }
}

// Gemma 3 and Qwen3.5 add 1 to their weights, and Gemma 4 normalises V.
Test(cache, append_with_one_plus_weight_and_a_norm_of_v) {
  const int64_t sizes[] = {72, 256, 512, 20, LARGEST_HEAD};
  const unsigned flags[] = {NORMS | PLUS_ONE, NORMS | V_NORM, V_NORM, K_NORM | PLUS_ONE | V_NORM};
  for (int i = 0; i < COUNT_OF(sizes) * COUNT_OF(flags); ++i) {
    const cache_shape shape = {3, 4, 2, sizes[i / 4], false, 0};
    const bool has_rope = i % 4 < 2 || i % 3 == 0;
    check_append_with((append_case){i % CACHE_SCHEMES, shape, i % 3 ? NBK_BF16 : NBK_F16,
                                    has_rope ? 8 : 0, NBK_F32, flags[i % 4]},
                      (append_extras){.norm = i % 5 ? 0 : NBK_F32});
  }
  check_append((append_case){0,
                             {3, 4, 2, 128, false, 0},
                             NBK_BF16,
                             64,
                             NBK_F32,
                             NORMS | PLUS_ONE | V_NORM | EVERY_WAY | CONSTANT});
}

Test(cache, append_with_a_norm_of_the_latent_values) {
  const unsigned flags = K_NORM | LATENT_NORM | INTERLEAVED;
  for (int i = 0; i < CACHE_SCHEMES; ++i) {
    check_append_with((append_case){i,
                                    {3, 4, 1, LARGEST_HEAD, false, 0},
                                    NBK_BF16,
                                    32,
                                    NBK_F32,
                                    flags | NO_V | (i % 2 ? BAD_POSITION : 0)},
                      (append_extras){.offset = 512, .q_skipped = 384});
    check_append_with(
        (append_case){
            i, {3, 4, 2, 80, true, i % 4 == 3}, NBK_F16, 8, NBK_F16, K_NORM | LATENT_NORM | V_NORM},
        (append_extras){.offset = 48});
  }
  for (int i = 0; i < 2; ++i) {
    check_append_with((append_case){i ? MLA_SCHEME : 0,
                                    {3, 4, 1, LARGEST_HEAD, false, 0},
                                    NBK_BF16,
                                    32,
                                    NBK_F32,
                                    flags | NO_V | EVERY_WAY | CONSTANT},
                      (append_extras){.k.tail = i ? 64 : 0, .offset = 512});
  }
}

// The sections of Qwen2-VL and of Qwen3.5, and some that end inside a packet.
Test(cache, append_with_multimodal_positions) {
  const int64_t sections[][3] = {{16, 24, 24}, {11, 11, 10}, {9, 2, 5}, {2, 0, 5}};
  const unsigned flags[] = {0, NORMS | PLUS_ONE | IN_PLACE, INTERLEAVED | BAD_POSITION,
                            NORMS | EVERY_WAY | CONSTANT};
  for (int i = 0; i < 2 * COUNT_OF(sections) * COUNT_OF(flags); ++i) {
    append_extras extras = {0};
    memcpy(extras.sections, sections[i / 8], sizeof extras.sections);
    const int64_t pairs = extras.sections[0] + extras.sections[1] + extras.sections[2];
    check_append_with((append_case){i % CACHE_SCHEMES,
                                    {3, 4, 2, 128, false, 0},
                                    NBK_BF16,
                                    pairs,
                                    i % 3 ? NBK_F32 : NBK_BF16,
                                    flags[i / 2 % 4] | (i % 2 ? INTERLEAVED_SECTIONS : 0)},
                      extras);
  }
}

Test(cache, rope_of_q_alone) {
  const unsigned flags[] = {0, IN_PLACE | INTERLEAVED, Q_NORM | BAD_POSITION,
                            Q_NORM | PLUS_ONE | IN_PLACE | EVERY_WAY | CONSTANT};
  const append_extras extras[] = {{.offset = 0}, {.offset = 64}, {.sections = {11, 11, 10}}};
  const nbk_dtype plains[] = {NBK_BF16, NBK_F16, NBK_F32};
  for (int i = 0; i < COUNT_OF(flags) * COUNT_OF(extras) * COUNT_OF(plains); ++i) {
    check_append_with(
        (append_case){
            0, {3, 4, 1, 128, false, 0}, plains[i / 12], 32, NBK_F32, Q_ALONE | flags[i % 4]},
        extras[i / 4 % 3]);
  }
}
