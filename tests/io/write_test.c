#include <nibkern/io/safetensors.h>
#include <stdio.h>
#include <sys/stat.h>

#include "tests/support/expect.h"
#include "tests/support/files.h"

TestSuite(write, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

static const int64_t three[] = {3};
static nbk_safetensors_entry tensors[] = {
    {.name = "a\"\0\xC3\xA9", .name_bytes = 5, .type = "U8", .shape = three, .rank = 1},
    {.name = "z", .type = "F32"},
};
static nbk_safetensors_pair metadata[] = {{.key = "k", .value = "v\n"}, {"k", 1, "", 0}};
static nbk_safetensors_contents contents = {tensors, 2, metadata, 1};

static nbk_safetensors_writer *start(void) {
  nbk_safetensors_writer *writer;
  REQUIRE_OK(nbk_safetensors_create(&writer, "f", &contents));
  REQUIRE_OK(nbk_safetensors_append(writer, 0, "12", 2));
  REQUIRE_OK(nbk_safetensors_append(writer, 1, "abcd", 4));
  return writer;
}

static void expect_only_file(const char *bytes, size_t count) {
  char found[256];
  FILE *file = fopen("f", "rb");
  cr_assert_not_null(file);
  cr_expect_eq(fread(found, 1, sizeof found, file), count);
  fclose(file);
  cr_expect_arr_eq(found, bytes, count);
  cr_expect_eq(test_count_files("."), 1);
}

Test(write, exact_bytes_with_wide_elements_first) {
  nbk_safetensors_writer *writer = start();
  REQUIRE_OK(nbk_safetensors_append(writer, 0, "3", 1));
  REQUIRE_OK(nbk_safetensors_commit(writer));
  const char expected[] =
      "\x90\0\0\0\0\0\0\0{\"__metadata__\":{\"k\":\"v\\n\"},"
      "\"z\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[0,4]},"
      "\"a\\\"\\u0000\xC3\xA9\":{\"dtype\":\"U8\",\"shape\":[3],\"data_offsets\":[4,7]}}"
      "  abcd123";
  expect_only_file(expected, sizeof expected - 1);
  nbk_safetensors *file;
  REQUIRE_OK(nbk_safetensors_open(&file, "f"));
  cr_expect_eq(nbk_safetensors_list(file)->tensors[0].name_bytes, 5);
  nbk_safetensors_close(file);
}

Test(write, the_old_file_stays_until_the_new_one_is_whole) {
  test_write_text("f", "old");
  cr_assert_eq(chmod("f", 0600), 0);
  nbk_safetensors_discard(start());
  expect_only_file("old", 3);
  nbk_safetensors_writer *writer = start();
  EXPECT_REFUSAL(nbk_safetensors_append(writer, 0, "34", 2), NBK_INVALID, "room for 1 more");
  EXPECT_REFUSAL(nbk_safetensors_append(writer, 2, "3", 1), NBK_INVALID, "index is 2");
  EXPECT_REFUSAL(nbk_safetensors_commit(writer), NBK_INVALID, "still lacks 1 bytes");
  expect_only_file("old", 3);

  writer = start();
  REQUIRE_OK(nbk_safetensors_append(writer, 0, "3", 1));
  REQUIRE_OK(nbk_safetensors_commit(writer));
  struct stat about;
  cr_assert(stat("f", &about) == 0 && about.st_size > 3 && (about.st_mode & 0777) == 0600);
}

#define EXPECT_CREATE_REFUSED(path, status, words)                                           \
  EXPECT_REFUSAL(nbk_safetensors_create(&(nbk_safetensors_writer *){NULL}, path, &contents), \
                 status, words)

Test(write, bad_paths) {
  cr_assert_eq(mkfifo("pipe", 0600), 0);
  EXPECT_CREATE_REFUSED("pipe", NBK_IO_FAILURE, "not a regular file");
  EXPECT_CREATE_REFUSED(".", NBK_IO_FAILURE, "a folder");
  EXPECT_CREATE_REFUSED("missing/f", NBK_IO_FAILURE, "missing/f: cannot open its folder");
  EXPECT_CREATE_REFUSED("", NBK_INVALID, "empty");
  cr_assert_eq(test_count_files("."), 1);
}

Test(write, bad_contents) {
  contents.metadata_count = 2;
  EXPECT_CREATE_REFUSED("f", NBK_INVALID, "metadata key \"k\" is given twice");
  contents.metadata_count = 1;
  tensors[0].shape = (int64_t[]){INT64_C(1) << 55};
  EXPECT_CREATE_REFUSED("f", NBK_IO_FAILURE, "the disk has");
  tensors[0] = tensors[1];
  EXPECT_CREATE_REFUSED("f", NBK_INVALID, "tensor \"z\" is given twice");
  tensors[0].name = "\xFF";
  EXPECT_CREATE_REFUSED("f", NBK_INVALID, "not UTF-8");
  tensors[0].type = "F4";
  EXPECT_CREATE_REFUSED("f", NBK_INVALID, "not whole bytes");
  tensors[0] = (nbk_safetensors_entry){.name = "__metadata__", .name_bytes = 12, .type = "U8"};
  EXPECT_CREATE_REFUSED("f", NBK_INVALID, "cannot be named");
  cr_assert_eq(test_count_files("."), 0);
}
