#include "tests/support/files.h"

#include <dirent.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/expect.h"

static char start_folder[PATH_MAX];
static char scratch_folder[PATH_MAX];

void test_enter_scratch_folder(void) {
  const char *parent = getenv("TEST_TMPDIR");
  snprintf(scratch_folder, sizeof scratch_folder, "%s/nibkern-XXXXXX", parent ? parent : P_tmpdir);
  cr_assert_not_null(getcwd(start_folder, sizeof start_folder));
  cr_assert_not_null(mkdtemp(scratch_folder));
  cr_assert_eq(chdir(scratch_folder), 0);
}

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *where) {
  (void)about, (void)kind, (void)where;
  return remove(path);
}

void test_remove_scratch_folder(void) {
  if (scratch_folder[0]) nftw(scratch_folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

const char *test_start_folder(void) { return start_folder; }

void test_write_file(const char *path, const void *data, size_t bytes) {
  FILE *file = fopen(path, "wb");
  REQUIRE(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0, "cannot write %s",
          path);
}

void test_write_text(const char *path, const char *text) {
  test_write_file(path, text, strlen(text));
}

void test_write_safetensors(const char *path, const char *header, const void *data, size_t bytes) {
  const uint64_t length = strlen(header);
  const size_t start = sizeof length + length;
  uint8_t *file = malloc(start + bytes + 1);
  REQUIRE(file, "out of memory");
  memcpy(file, &length, sizeof length);
  memcpy(file + sizeof length, header, length + 1);
  for (size_t i = 0; i < bytes; ++i)
    file[start + i] = data ? ((const uint8_t *)data)[i] : (uint8_t)i;
  test_write_file(path, file, start + bytes);
  free(file);
}

int test_count_files(const char *folder) {
  DIR *listing = opendir(folder);
  REQUIRE(listing, "cannot list %s", folder);
  int count = -2;
  while (readdir(listing)) ++count;
  closedir(listing);
  return count;
}
