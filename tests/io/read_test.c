// One safetensors file: what loads, and the message for what does not.
#include <nibkern/io/safetensors.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/harness.h"

TestSuite(read, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

#define TENSOR(name, type, shape, begin, end) \
  "\"" name "\":{\"dtype\":\"" type "\",\"shape\":" shape ",\"data_offsets\":[" #begin "," #end "]}"

static nbk_safetensors *open_header(const char *header, size_t data_bytes) {
  nbk_safetensors *file;
  test_write_safetensors("f", header, NULL, data_bytes);
  REQUIRE(nbk_safetensors_open(&file, "f") == NBK_OK, "%s: %s", header, nbk_last_error());
  return file;
}

static nbk_view view_of(const nbk_safetensors *file, const char *name) {
  nbk_view view;
  REQUIRE_OK(nbk_safetensors_view(&view, file, name));
  return view;
}

Test(read, empty_scalar_and_sub_byte_tensors) {
  nbk_safetensors *file = open_header(
      "{\"__metadata__\":{}," TENSOR("scalar", "U8", "[]", 16, 17) "," TENSOR(
          "empty", "F32", "[0]", 16, 16) "," TENSOR("nibbles", "F4", "[4,8]", 0, 16) "}",
      17);
  const nbk_safetensors_contents *contents = nbk_safetensors_list(file);
  cr_assert(contents->tensor_count == 3 && contents->metadata && contents->metadata_count == 0);
  cr_expect(strcmp(contents->tensors[0].name, "empty") == 0 && contents->tensors[0].count == 0);
  cr_expect(contents->tensors[1].count == 32 && contents->tensors[1].bytes == 16);
  const nbk_view nibbles = view_of(file, "nibbles");
  const nbk_view scalar = view_of(file, "scalar");
  cr_expect(nibbles.dtype == NBK_F4_E2M1 && test_get(&nibbles, 6) == 3 &&
            test_get(&nibbles, 7) == 0);
  cr_expect(scalar.rank == 0 && test_get(&scalar, 0) == 16);
  EXPECT_REFUSAL(nbk_safetensors_view(&(nbk_view){0}, file, "nibble"), NBK_INVALID,
                 "no tensor \"nibble\"");
  nbk_safetensors_close(file);
}

Test(read, types_and_ranks_that_views_lack) {
  nbk_safetensors *file = open_header(
      "{" TENSOR("b", "BOOL", "[1]", 0, 1) "," TENSOR("c", "C64", "[3]", 1, 25) "," TENSOR(
          "deep", "U8", "[1,1,1,1,1,1,1,1,2]", 25, 27) "}",
      27);
  const nbk_view pairs = view_of(file, "c");
  cr_expect_eq(view_of(file, "b").dtype, NBK_U8);
  cr_expect(pairs.dtype == NBK_F32 && pairs.rank == 2 && pairs.shape[1] == 2);
  cr_expect_eq(nbk_safetensors_list(file)->tensors[2].rank, 9);
  cr_expect_null(nbk_safetensors_list(file)->metadata);
  EXPECT_REFUSAL(nbk_safetensors_view(&(nbk_view){0}, file, "deep"), NBK_TOO_LARGE,
                 "deep has rank 9");
  nbk_safetensors_close(file);
}

Test(read, other_spellings_of_one_tensor) {
  const char *headers[] = {
      " \r\n{ \"t\" :\t{\"data_offsets\": [0, 2], \"shape\": [2], \"dtype\": \"U8\"} }  \n",
      "{\"__metadata__\":null," TENSOR("t", "U8", "[2]", 0, 2) "}",
      "{" TENSOR("t", "F32", "[9]", 0, 1) "," TENSOR("\\u0074", "U8", "[2]", 0, 2) "}",
      "{\"t\":{\"dtype\":\"U8\",\"shape\":[2],\"data_offsets\":[0,2],\"note\":[1.5,{}]}}",
      "{\"t\":[{\"U8\":null},[2],[0,2]]}",
  };
  for (int i = 0; i < COUNT_OF(headers); ++i) {
    nbk_safetensors *file = open_header(headers[i], 2);
    const nbk_view view = view_of(file, "t");
    cr_expect(view.dtype == NBK_U8 && view.shape[0] == 2 && test_get(&view, 1) == 1, "%s",
              headers[i]);
    nbk_safetensors_close(file);
  }
}

static void expect_refused(nbk_status status, const char *words) {
  nbk_safetensors *file;
  EXPECT_REFUSAL(nbk_safetensors_open(&file, "f"), status, words);
  cr_expect(!file && strncmp(nbk_last_error(), "f: ", 3) == 0);
}

Test(read, inconsistent_headers) {
  const struct {
    const char *header;
    size_t data_bytes;
    nbk_status status;
    const char *words;
  } cases[] = {
      {"{" TENSOR("t", "U8", "[4]", 0, 4) "}", 3, NBK_BAD_FILE,
       "truncated: its tensors take 4 bytes, and 3"},
      {"{" TENSOR("t", "U8", "[4]", 0, 4) "}", 5, NBK_BAD_FILE, "extra bytes"},
      {"{" TENSOR("t", "F16", "[4]", 0, 4) "}", 4, NBK_BAD_FILE, "\"t\" needs 8 bytes"},
      {"{" TENSOR("t", "U8", "[4]", 4, 0) "}", 4, NBK_BAD_FILE, "[4, 0]"},
      {"{" TENSOR("t", "U8", "[4]", 1, 5) "}", 5, NBK_BAD_FILE, "leaves a gap"},
      {"{" TENSOR("t", "U8", "[4]", 0, 4) "," TENSOR("u", "U8", "[2]", 3, 5) "}", 5, NBK_BAD_FILE,
       "overlaps"},
      {"{" TENSOR("t", "F4", "[3]", 0, 2) "}", 2, NBK_BAD_FILE, "not whole bytes"},
      {"{" TENSOR("t", "F128", "[1]", 0, 16) "}", 16, NBK_UNSUPPORTED, "unknown dtype \"F128\""},
      {"{" TENSOR("t", "U8", "[-1]", 0, 0) "}", 0, NBK_BAD_FILE, "no shape"},
      {"{" TENSOR("t", "U8", "[1.0]", 0, 1) "}", 1, NBK_BAD_FILE, "no shape"},
      {"{" TENSOR("t", "U8", "[4294967296,4294967296]", 0, 0) "}", 0, NBK_TOO_LARGE, "2^56"},
      {"{" TENSOR("t", "U8", "[0]", 0, 99999999999999999999) "}", 0, NBK_TOO_LARGE, "2^63"},
      {"{\"t\":{\"dtype\":\"U8\",\"shape\":[]}}", 1, NBK_BAD_FILE, "no data_offsets"},
      {"{\"t\":{\"dtype\":\"U8\",\"dtype\":\"I8\"}}", 0, NBK_BAD_FILE, "a second dtype"},
      {"{\"t\":[\"U8\",[],[0,1],0]}", 1, NBK_BAD_FILE, "no dtype"},
      {"{\"t\":5}", 0, NBK_BAD_FILE, "no dtype"},
      {"{\"__metadata__\":{\"steps\":5}}", 0, NBK_BAD_FILE, "\"steps\" is not a string"},
      {"{\"__metadata__\":[]}", 0, NBK_BAD_FILE, "not an object"},
      {"{\"\xFF\":1}", 0, NBK_BAD_FILE, "not valid JSON"},
      {"{" TENSOR("t", "U8", "[]", 0, 1) ",}", 1, NBK_BAD_FILE, "not valid JSON"},
      {"{} x", 0, NBK_BAD_FILE, "line 1, column 4"},
      {"", 0, NBK_BAD_FILE, "'{' expected"},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    test_write_safetensors("f", cases[i].header, NULL, cases[i].data_bytes);
    expect_refused(cases[i].status, cases[i].words);
  }
}

Test(read, every_truncation_says_so) {
  const char header[] = "{" TENSOR("t", "U8", "[4]", 0, 4) "}";
  test_write_safetensors("f", header, NULL, 4);
  for (off_t bytes = (off_t)strlen(header) + 11; bytes >= 0; --bytes) {
    cr_assert_eq(truncate("f", bytes), 0);
    expect_refused(NBK_BAD_FILE, bytes > 0 ? "truncated" : "empty");
  }
}

Test(read, files_of_other_kinds) {
  expect_refused(NBK_IO_FAILURE, "No such file");
  test_write_text("f",
                  "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 269060552\n");
  expect_refused(NBK_BAD_FILE, "Git LFS pointer");
  test_write_text("f", "GGUF\3\1\1\1 and so on");
  expect_refused(NBK_BAD_FILE, "a GGUF file");
  test_write_file("f", &(uint64_t){100000001}, 8);
  expect_refused(NBK_TOO_LARGE, "100000001 bytes, over the limit of 100000000");
  cr_assert(remove("f") == 0 && mkfifo("f", 0600) == 0);
  expect_refused(NBK_IO_FAILURE, "not a regular file");
}

Test(read, a_record_has_a_size_limit_and_a_string_has_none) {
  enum { BYTES = 3 << 20 };
  char *header = malloc(BYTES + 64);
  cr_assert_not_null(header);
  sprintf(header, "{\"__metadata__\":{\"k\":\"%*s\"}}", BYTES, "");
  nbk_safetensors *file = open_header(header, 0);
  cr_expect_eq(nbk_safetensors_list(file)->metadata[0].value_bytes, BYTES);
  nbk_safetensors_close(file);
  sprintf(header, "{\"t\":[%*s]}", BYTES, "");
  test_write_safetensors("f", header, NULL, 0);
  expect_refused(NBK_TOO_LARGE, "limit of 1048576 bytes");
  free(header);
}
