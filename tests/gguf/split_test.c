// Any part of a split model opens all of it, or the message names the part that is wrong.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/gguf/block_types.h"
#include "tests/support/files.h"

TestSuite(gguf_split, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

#define FIRST "m-00001-of-00003.gguf"
#define SECOND "m-00002-of-00003.gguf"
#define THIRD "m-00003-of-00003.gguf"

#define EXPECT_BAD(path, words) \
  EXPECT_REFUSAL(nbk_model_open(&(nbk_model *){0}, path), NBK_BAD_FILE, words)

static const char *const names[] = {FIRST, SECOND, THIRD};

static void check_rows(const nbk_model *model, const char *name, const char *type, float scale) {
  golden_rows golden;
  float got[2][COLUMNS];
  read_golden_rows(&golden, block_type_named(type));
  nbk_model_evict(model, nbk_model_find(model, name));
  load_values(&got[0][0], model, name, 0, 2);
  for (int i = 0; i < 2 * COLUMNS; ++i) {
    REQUIRE(got[i / COLUMNS][i % COLUMNS] == golden.values[i / COLUMNS][i % COLUMNS] * scale,
            "%s differs at %d", name, i);
  }
}

// Through links, as in a download cache.
Test(gguf_split, any_part_that_the_gguf_package_wrote_opens_them_all) {
  for (int i = 0; i < 3; ++i) {
    char name[32];
    snprintf(name, sizeof name, "split%s", names[i] + 1);
    cr_assert_eq(symlink(golden_path(name), names[i]), 0);
  }
  for (int named = 0; named < 3; ++named) {
    nbk_model *model;
    REQUIRE_OK(nbk_model_open(&model, names[named]));
    const nbk_safetensors_contents *listed = nbk_model_list(model);
    cr_assert(listed->tensor_count == 3 && listed->metadata_count == 1);
    cr_expect_str_eq(listed->metadata->key, "general.architecture");
    check_rows(model, "a.weight", "NVFP4", 0x1p-12F);
    check_rows(model, "b.weight", "Q5_0", 1);
    cr_expect_arr_eq(listed->tensors[2].data, ((float[]){1, 2, 3}), 12);
    for (int i = 0; i < 3; ++i) cr_expect(nbk_model_has_file(model, names[i]));
    cr_expect(!nbk_model_has_file(model, golden_path("tiny.gguf")));
    nbk_model_close(model);
  }
}

typedef struct part {
  uint32_t index, count, total;
  const char *tensor;  // Optional.
  uint32_t layers;     // Optional: another key.
  uint64_t elements;   // Optional: the tensor is longer than what is written.
} part;

static void add_number(const char *name, uint32_t value) {
  gguf_add_key(name, VALUE_U32);
  gguf_add_u32(value);
}

static void write_part(const char *path, part self) {
  gguf_start(self.tensor != NULL, self.layers ? 4 : 3);
  add_number("split.no", self.index);
  add_number("split.count", self.count);
  add_number("split.tensors.count", self.total);
  if (self.layers) add_number("layers", self.layers);
  if (self.tensor) ADD_RECORD(self.tensor, GGML_F32, 0, nbk_max(self.elements, 1U));
  gguf_add_data(32, &(float){1}, 4);
  gguf_write(path);
}

// Spoils the second part, and opens the model by each name.
static void expect_bad_second(part second, const char *words) {
  write_part(FIRST, (part){0, 3, 3, "a", .layers = 2});
  write_part(SECOND, second);
  write_part(THIRD, (part){2, 3, .total = 3, "c"});
  for (int i = 0; i < 3; ++i) EXPECT_BAD(names[i], words);
}

Test(gguf_split, a_part_that_does_not_belong_is_named) {
  expect_bad_second((part){2, 3, .total = 3, "b"}, SECOND
                    ": its keys say that it is part 3 of 3, so its name must end in "
                    "-00003-of-00003.gguf");
  expect_bad_second((part){1, 4, .total = 3, "b"}, SECOND ": its keys say that it is part 2 of 4");
  expect_bad_second((part){3, 3, .total = 3, "b"}, SECOND ": split.no is 3, but split.count is 3");
  expect_bad_second((part){1, UINT32_MAX, .total = 3, "b"}, SECOND ": split.count is not one");
  expect_bad_second((part){0, 0, .total = 1, "b"}, SECOND ": it is named as part 2 of 3, but");
  expect_bad_second((part){1, 3, .total = 7, "b"},
                    SECOND ": it is part of a model of 7 tensors, but " FIRST " of one of 3");
  expect_bad_second((part){1, 3, .total = 3, "c"}, THIRD ": tensor \"c\" is also in " SECOND);
  expect_bad_second((part){1, 3, .total = 3}, FIRST ": the model has 3 tensors, but the parts");
  expect_bad_second((part){1, 3, 3, "b", .layers = 5},
                    SECOND ": key \"layers\" has another value in " FIRST);
  expect_bad_second((part){1, 3, 3, "b", .elements = 9}, SECOND ": the file is truncated");
}

Test(gguf_split, a_missing_part_is_named) {
  nbk_model *model;
  write_part(FIRST, (part){0, 3, 3, "a", .layers = 2});
  write_part(THIRD, (part){2, 3, 3, "c", .layers = 2});
  EXPECT_REFUSAL(nbk_model_open(&model, FIRST), NBK_IO_FAILURE, SECOND ": cannot open it");
  EXPECT_REFUSAL(nbk_model_open(&model, THIRD), NBK_IO_FAILURE, SECOND ": cannot open it");
  write_part(SECOND, (part){1, 3, .total = 3, "b"});
  REQUIRE_OK(nbk_model_open(&model, THIRD));
  cr_expect(nbk_model_list(model)->tensor_count == 3 && nbk_model_list(model)->metadata_count == 1);
  nbk_model_close(model);
  cr_assert_eq(rename(FIRST, "m.gguf"), 0);
  EXPECT_BAD("m.gguf", "m.gguf: its keys say that it is part 1 of 3");
  EXPECT_REFUSAL(nbk_model_open(&model, SECOND), NBK_IO_FAILURE, FIRST ": cannot open it");
}

// llama-gguf-split --merge leaves the keys, with a count of 0.
Test(gguf_split, a_merged_file_is_whole_and_lists_no_split_keys) {
  static const char *const paths[] = {"m.gguf", "m-00001-of-00001.gguf"};
  for (uint32_t count = 0; count < 2; ++count) {
    nbk_model *model;
    write_part(paths[count], (part){0, count, .total = 1, "a"});
    REQUIRE_OK(nbk_model_open(&model, paths[count]));
    const nbk_safetensors_contents *listed = nbk_model_list(model);
    cr_expect(listed->tensor_count == 1 && listed->metadata_count == 0);
    nbk_model_close(model);
  }
}

static long resident_bytes(void) {
  char line[128] = "";
  FILE *stream = fopen("/proc/self/statm", "r");
  REQUIRE(stream && fgets(line, sizeof line, stream) && fclose(stream) == 0, "cannot read statm");
  return strtol(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

Test(gguf_split, evicting_reaches_every_part) {
  enum { BYTES = 16 << 20 };
  static const char *const tensors[] = {"a", "b", "c"};
  for (uint32_t i = 0; i < 3; ++i) {
    write_part(names[i], (part){i, 3, 3, tensors[i], .elements = BYTES / 4});
    cr_assert_eq(truncate(names[i], BYTES + 4096), 0);
  }
  nbk_model *model;
  REQUIRE_OK(nbk_model_open(&model, FIRST));
  for (int i = 0; i < 3; ++i) {
    const volatile uint8_t *data = nbk_model_list(model)->tensors[i].data;
    for (int at = 0; at < BYTES; at += 4096) (void)data[at];
    const long before = resident_bytes();
    nbk_model_evict(model, i);
    cr_expect_gt(before - resident_bytes(), BYTES / 2, "part %d stays resident", i + 1);
  }
  nbk_model_close(model);
}
