// What a GGUF file lists, and the message for one that cannot be listed.
#include <stdio.h>
#include <unistd.h>

#include "tests/io/gguf_files.h"
#include "tests/support/files.h"

TestSuite(gguf_header, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

#define EXPECT_BAD(words) EXPECT_REFUSAL(gguf_finish(&(nbk_gguf *){0}), NBK_BAD_FILE, words)

static const nbk_gguf_key *key_of(const nbk_gguf *file, const char *name, const char *type,
                                  int32_t rank, int64_t count) {
  const nbk_gguf_contents *contents = nbk_gguf_list(file);
  int64_t i = 0;
  while (i < contents->key_count && strcmp(contents->keys[i].name, name) != 0) ++i;
  REQUIRE(i < contents->key_count, "there is no key %s", name);
  const nbk_gguf_key *key = &contents->keys[i];
  REQUIRE(strcmp(key->type, type) == 0 && key->rank == rank && key->count == count, "%s", name);
  return key;
}

static bool says(const nbk_gguf_key *key, int index, const char *text) {
  const nbk_gguf_string *string = (const nbk_gguf_string *)key->values + index;
  return string->bytes == strlen(text) && memcmp(string->text, text, string->bytes) == 0;
}

Test(gguf_header, keys_of_every_type) {
  static const struct {
    const char *name, *type;
    double value;
  } numbers[] = {
      {"test.u8", "UINT8", 200},      {"test.i8", "INT8", -100},      {"test.u16", "UINT16", 60000},
      {"test.i16", "INT16", -30000},  {"test.u32", "UINT32", 4e9},    {"test.i32", "INT32", -2e9},
      {"test.u64", "UINT64", 0x1p40}, {"test.i64", "INT64", -0x1p40}, {"test.f32", "FLOAT32", 1.5},
      {"test.f64", "FLOAT64", -2.25}, {"test.bool", "BOOL", 1},
  };
  nbk_gguf *file;
  REQUIRE_OK(nbk_gguf_open(&file, golden_path("tiny.gguf")));
  cr_expect_eq(nbk_gguf_list(file)->key_count, 15);
  for (int i = 0; i < COUNT_OF(numbers); ++i) {
    const nbk_gguf_key *key = key_of(file, numbers[i].name, numbers[i].type, 0, 1);
    double value = 0;
    nbk_view in;
    nbk_view out;
    REQUIRE_OK(nbk_view_init(&in, key->values, key->dtype, nbk_cpu(), 0, NULL, NULL));
    REQUIRE_OK(nbk_view_init(&out, &value, NBK_F64, nbk_cpu(), 0, NULL, NULL));
    REQUIRE_OK(nbk_cast(NULL, &out, &in, NULL));
    cr_expect_eq(value, numbers[i].value, "%s is %g", key->name, value);
  }
  cr_expect_arr_eq(key_of(file, "test.ints", "INT32", 1, 3)->values, ((int32_t[]){1, 2, 3}), 12);
  cr_expect(says(key_of(file, "test.string", "STRING", 0, 1), 0, "caf\xC3\xA9"));
  const nbk_gguf_key *strings = key_of(file, "test.strings", "STRING", 1, 3);
  cr_expect(says(strings, 0, "a") && says(strings, 1, "") && says(strings, 2, "bc"));
  nbk_gguf_close(file);
}

Test(gguf_header, tensors_are_sorted_and_row_major) {
  gguf_start(4, 1);
  gguf_add_key("general.alignment", VALUE_U32);
  gguf_add_u32(512);
  ADD_RECORD("d", GGML_Q2_K, 512, 256, 1, 2, 3);
  gguf_add_record("c", GGML_F32, 0, 0, NULL);
  ADD_RECORD("b", 99, 1024, 7);
  ADD_RECORD("a", GGML_Q4_0, 0, 32, 0);
  gguf_add_data(512, &(float){2.5F}, 4);
  gguf_add_data(512, NULL, 520);
  nbk_gguf *file;
  REQUIRE_OK(gguf_finish(&file));
  cr_assert_eq(nbk_gguf_list(file)->tensor_count, 4);
  const nbk_gguf_entry *listed = nbk_gguf_list(file)->tensors;
  cr_expect(listed[0].count == 0 && listed[0].bytes == 0 && listed[0].dtype == NBK_DTYPE_NONE);
  cr_expect(strcmp(listed[1].type, "type 99") == 0 && listed[1].count == 7);
  cr_expect(listed[2].rank == 1 && listed[2].shape[0] == 1 && listed[2].dtype == NBK_F32);
  cr_expect_eq(*(const float *)listed[2].data, 2.5F);
  cr_expect(strcmp(listed[3].type, "Q2_K") == 0 && listed[3].bytes == 504 && listed[3].rank == 4);
  cr_expect_arr_eq(listed[3].shape, ((int64_t[]){3, 2, 1, 256}), sizeof listed->shape);
  cr_assert_eq(symlink("f", "link"), 0);
  cr_expect(nbk_gguf_has_file(file, "link") && !nbk_gguf_has_file(file, golden_path("tiny.gguf")));
  nbk_gguf_close(file);
}

Test(gguf_header, a_file_with_no_tensors_needs_no_padding) {
  nbk_gguf *file;
  gguf_start(0, 0);
  REQUIRE_OK(gguf_finish(&file));
  cr_expect(nbk_gguf_list(file)->tensor_count == 0 && nbk_gguf_list(file)->key_count == 0);
  nbk_gguf_close(file);
}

Test(gguf_header, every_truncation_is_refused) {
  uint8_t whole[4096];
  FILE *stream = fopen(golden_path("tiny.gguf"), "rb");
  cr_assert_not_null(stream);
  const size_t bytes = fread(whole, 1, sizeof whole, stream);
  fclose(stream);
  const size_t final_padding = 28;
  test_write_file("f", whole, bytes);
  for (size_t kept = bytes - final_padding - 1; kept >= 4; --kept) {
    nbk_gguf *file;
    REQUIRE(truncate("f", (off_t)kept) == 0 && nbk_gguf_open(&file, "f") == NBK_BAD_FILE && !file &&
                strstr(nbk_last_error(), "f: the file is truncated"),
            "%zu bytes: %s", kept, nbk_last_error());
  }
}

Test(gguf_header, other_files_and_versions) {
  nbk_gguf *file;
  test_write_text("f", "{\"not\": \"this format\"}");
  EXPECT_REFUSAL(nbk_gguf_open(&file, "f"), NBK_BAD_FILE, "not a GGUF file");
  test_write_file("f", "GGUF\0\0\0\3", 8);
  EXPECT_REFUSAL(nbk_gguf_open(&file, "f"), NBK_UNSUPPORTED, "big-endian");
  test_write_file("f", "GGUF\1\0\0\0", 8);
  EXPECT_REFUSAL(nbk_gguf_open(&file, "f"), NBK_UNSUPPORTED, "version is 1");
  EXPECT_REFUSAL(nbk_gguf_open(&file, "missing"), NBK_IO_FAILURE, "No such file");
  test_write_file("f", (char[24]){"GGUF\2"}, 24);
  REQUIRE_OK(nbk_gguf_open(&file, "f"));
  nbk_gguf_close(file);
}

static void start_array(uint32_t type, uint64_t count) {
  gguf_start(0, 1);
  gguf_add_key("k", VALUE_ARRAY);
  gguf_add_u32(type);
  gguf_add_u64(count);
}

Test(gguf_header, bad_keys) {
  gguf_start(0, UINT64_MAX);
  EXPECT_BAD("inside its 18446744073709551615 keys");
  start_array(VALUE_U64, UINT64_C(1) << 61);  // Its bytes wrap to 0.
  EXPECT_BAD("inside key \"k\"");
  start_array(13, 0);
  EXPECT_BAD("unknown value type 13");
  start_array(VALUE_ARRAY, 0);
  EXPECT_REFUSAL(gguf_finish(&(nbk_gguf *){0}), NBK_UNSUPPORTED, "\"k\" is an array of arrays");
  gguf_start(0, 2);
  for (int i = 0; i < 2; ++i) gguf_add_key("k", VALUE_U32), gguf_add_u32(1);
  EXPECT_BAD("key \"k\" appears twice");
  gguf_start(0, 1);
  gguf_add_u64(8);
  gguf_add("a\0bcdefg", 8);
  EXPECT_BAD("the name of key 0 has a NUL");
  gguf_start(0, 1);
  gguf_add_key("general.alignment", VALUE_U32);
  gguf_add_u32(0);
  EXPECT_BAD("general.alignment is 0");
  gguf_start(0, 1);
  gguf_add_key("general.alignment", VALUE_U8);
  gguf_add("\x20", 1);
  EXPECT_BAD("general.alignment is not one UINT32");
}

// The files are sparse, and long enough for their counts to be true.
Test(gguf_header, oversized_listings) {
  nbk_gguf *file;
  start_array(VALUE_STRING, 1 << 25);
  EXPECT_BAD("inside key \"k\"");
  cr_assert_eq(truncate("f", 1 << 29), 0);
  EXPECT_REFUSAL(nbk_gguf_open(&file, "f"), NBK_TOO_LARGE, "over 256 MiB");
  gguf_start(0, 1);
  gguf_add_u64(65536);
  EXPECT_BAD("truncated");
  cr_assert_eq(truncate("f", 1 << 17), 0);
  EXPECT_REFUSAL(nbk_gguf_open(&file, "f"), NBK_BAD_FILE, "has 65536 bytes");
}

static void two_tensors(const char *second, uint64_t offset) {
  gguf_start(2, 0);
  ADD_RECORD("w", GGML_F32, 0, 9);
  ADD_RECORD(second, GGML_F32, offset, 8);
  gguf_add_data(32, NULL, 96);
}

Test(gguf_header, bad_tensors) {
  two_tensors("x", 32);
  EXPECT_BAD("\"w\" and \"x\" overlap");
  two_tensors("x", 48);
  EXPECT_BAD("offset 48, but the alignment is 32");
  two_tensors("x", UINT64_MAX - 31);  // Its end wraps to 0.
  EXPECT_BAD("truncated: tensor \"x\"");
  two_tensors("w", 64);
  EXPECT_BAD("tensor \"w\" appears twice");
  gguf_start(1, 0);
  ADD_RECORD("w", GGML_F32, 0, 1, 1, 1, 1, 1);
  EXPECT_BAD("\"w\" has rank 5");
  gguf_start(1, 0);
  ADD_RECORD("w", GGML_Q4_0, 0, 16, 2);
  EXPECT_BAD("rows of 16 elements, but a Q4_0 block holds 32");
  gguf_start(1, 0);
  ADD_RECORD("w", GGML_F32, 0, 0, UINT64_C(1) << 32, UINT64_C(1) << 32);
  EXPECT_REFUSAL(gguf_finish(&(nbk_gguf *){0}), NBK_TOO_LARGE, "over 2^56");
  gguf_start(UINT64_C(1) << 40, 0);
  EXPECT_BAD("list of 1099511627776 tensors");
}
