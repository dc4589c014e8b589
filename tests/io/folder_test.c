// Model folders and their indexes.
#include <nibkern/io/safetensors.h>
#include <stdio.h>
#include <unistd.h>

#include "cpp/io/folder.h"
#include "tests/support/files.h"
#include "tests/support/harness.h"

TestSuite(folder, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

#define INDEX "model.safetensors.index.json"
#define FIRST "model-00001-of-00002.safetensors"
#define SECOND "model-00002-of-00002.safetensors"
#define MAP "\"weight_map\": {\"a\": \"" FIRST "\", \"b\": \"" SECOND "\"}"

// A shard with two one-byte tensors.
static void write_shard(const char *path, const char *first, const char *second, uint8_t value) {
  char header[256];
  snprintf(header, sizeof header,
           "{\"__metadata__\":{\"format\":\"pt\",\"shard%d\":\"\"},\"%s\":[\"U8\",[],[0,1]],\"%s\":"
           "[\"U8\",[],[1,2]]}",
           value, first, second);
  test_write_safetensors(path, header, (uint8_t[]){value, value}, 2);
}

static uint64_t value_of(const char *path, const char *name) {
  nbk_safetensors *checkpoint;
  nbk_view view;
  REQUIRE_OK(nbk_safetensors_open(&checkpoint, path));
  REQUIRE_OK(nbk_safetensors_view(&view, checkpoint, name));
  nbk_safetensors_evict(checkpoint, view.data, 1);
  const uint64_t value = test_get(&view, 0);
  nbk_safetensors_close(checkpoint);
  return value;
}

#define EXPECT_FOLDER_REFUSED(status, words) \
  EXPECT_REFUSAL(nbk_safetensors_open(&(nbk_safetensors *){NULL}, "."), status, words)

Test(folder, shards_become_one_checkpoint) {
  write_shard(FIRST, "a", "unlisted", 1);
  // As in a Hugging Face cache, a shard may be a link.
  write_shard("blob", "b", "a", 2);
  cr_assert_eq(symlink("blob", SECOND), 0);
  test_write_text(INDEX,
                  "\xEF\xBB\xBF{\r\n\"metadata\": {\"total_size\": 99999999999999999999},\r\n" MAP
                  "}\r\n");
  cr_expect_eq(value_of(".", "a"), 1);
  cr_expect_eq(value_of("./", "b"), 2);
  cr_expect_eq(value_of(INDEX, "unlisted"), 1);
  nbk_safetensors *checkpoint;
  REQUIRE_OK(nbk_safetensors_open(&checkpoint, "."));
  cr_expect_eq(nbk_safetensors_list(checkpoint)->tensor_count, 3);
  cr_expect_eq(nbk_safetensors_list(checkpoint)->metadata_count, 3);
  cr_expect(nbk_safetensors_has_file(checkpoint, "blob") &&
            nbk_safetensors_has_file(checkpoint, INDEX));
  cr_expect(!nbk_safetensors_has_file(checkpoint, "."));
  nbk_safetensors_close(checkpoint);
}

Test(folder, without_an_index) {
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "no .safetensors file");
  write_shard("weights.safetensors", "a", "b", 1);
  test_write_text("._weights.safetensors", "left by macOS");
  cr_expect_eq(value_of(".", "a"), 1);
  write_shard("other.safetensors", "a", "b", 2);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "several .safetensors files, such as other.safetensors and");
  write_shard("model.safetensors", "a", "b", 3);
  cr_expect_eq(value_of(".", "a"), 3);
  test_write_text("config.json", "{\"transformers_weights\": \"other.safetensors\"}");
  cr_expect_eq(value_of(".", "a"), 2);
}

Test(folder, a_set_of_shards_needs_no_index_but_must_be_whole) {
  write_shard(FIRST, "a", "b", 1);
  write_shard("consolidated.safetensors", "x", "y", 9);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, SECOND ": this shard is missing");
  write_shard(SECOND, "c", "d", 2);
  cr_expect(value_of(".", "a") == 1 && value_of(".", "d") == 2);
  write_shard(SECOND, "a", "d", 2);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "\"a\" is in both");
}

Test(folder, a_shard_that_the_index_omits_is_read_or_missed) {
  write_shard(FIRST, "a", "b", 1);
  test_write_text(INDEX, "{\"weight_map\": {\"a\": \"./" FIRST "\"}}");
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, SECOND ": this shard is missing");
  write_shard(SECOND, "c", "d", 2);
  cr_expect(value_of(".", "d") == 2 && value_of(INDEX, "d") == 2);
  cr_assert_eq(remove(SECOND), 0);
  test_write_text(INDEX,
                  "{\"metadata\": {\"total_size\": 2}, \"weight_map\": {\"a\": \"" FIRST "\"}}");
  cr_expect_eq(value_of(".", "b"), 1);
}

Test(folder, shards_may_count_from_0_in_any_width) {
  write_shard("m-0-of-002.safetensors", "a", "b", 1);
  write_shard("m-1-of-002.safetensors", "c", "d", 2);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "m-2-of-002.safetensors: this shard is missing");
  write_shard("m-2-of-002.safetensors", "e", "f", 3);
  cr_expect(value_of(".", "a") == 1 && value_of(".", "f") == 3);
}

Test(folder, an_index_says_where_shards_that_count_from_0_end) {
  write_shard("m-0-of-5.safetensors", "a", "b", 1);
  write_shard("m-1-of-5.safetensors", "c", "d", 2);
  test_write_text(INDEX,
                  "{\"metadata\": {\"total_size\": 9}, \"weight_map\": {"
                  "\"c\": \"m-1-of-5.safetensors\", \"a\": \"m-0-of-5.safetensors\"}}");
  cr_expect(value_of(".", "a") == 1 && value_of(".", "d") == 2);
  write_shard("m-3-of-5.safetensors", "e", "f", 3);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "m-2-of-5.safetensors: this shard is missing");
}

Test(folder, one_file_beside_shards_is_ambiguous) {
  write_shard("model.safetensors", "a", "b", 3);
  test_write_text(INDEX, "{" MAP "}");
  cr_expect_eq(value_of(".", "a"), 3);
  write_shard(FIRST, "a", "c", 1);
  write_shard(SECOND, "b", "d", 2);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "both model.safetensors and shards such as model-0000");
  cr_expect(value_of(INDEX, "a") == 1 && value_of("model.safetensors", "a") == 3);
  cr_assert_eq(remove(INDEX), 0);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "both model.safetensors and shards");
}

Test(folder, the_shards_of_a_variant_are_another_copy) {
  write_shard("model.safetensors", "m.a", "m.b", 3);
  write_shard("model.fp32-00001-of-00002.safetensors", "m.a", "m.b", 1);
  write_shard("model.fp32-00002-of-00002.safetensors", "m.tied", "lm_head.weight", 2);
  cr_expect_eq(value_of(".", "m.a"), 3);
  write_shard("model.safetensors-00001-of-00001.safetensors", "m.a", "m.b", 1);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "both model.safetensors and shards");
}

Test(folder, other_files_are_skipped_unless_they_hold_more_of_the_model) {
  write_shard("model.safetensors", "model.a", "model.b", 1);
  write_shard("model.fp16.safetensors", "model.a", "model.c", 2);
  write_shard("voices.safetensors", "alto", "bass", 3);
  test_write_text("unwanted.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  cr_expect_eq(value_of(".", "model.a"), 1);
  write_shard("model_vision.safetensors", "vision.a", "vision.b", 4);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "model_vision.safetensors: it has tensors");
  cr_assert_eq(remove("model_vision.safetensors"), 0);
  write_shard("rest.safetensors", "model.c", "model.d", 4);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "rest.safetensors: it has tensors that the model lacks");
  test_write_text(INDEX,
                  "{\"weight_map\": {\"model.a\": \"model.safetensors\", "
                  "\"model.c\": \"rest.safetensors\"}}");
  cr_expect_eq(value_of(".", "model.d"), 4);
  write_shard("rest2.safetensors", "x", "y", 5);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "rest2.safetensors: it has tensors");
  cr_assert_eq(remove("rest2.safetensors"), 0);
  write_shard("mtp-1-of-1.safetensors", "model.x", "model.y", 6);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "mtp-1-of-1.safetensors: it has tensors");
}

Test(folder, an_adapter_is_never_the_model) {
  write_shard("adapter_model.safetensors", "m.a", "m.lora", 1);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "only the adapter adapter_model.safetensors");
  cr_expect_eq(value_of("adapter_model.safetensors", "m.a"), 1);
  write_shard("weights.safetensors", "m.a", "m.b", 2);
  cr_expect_eq(value_of(".", "m.a"), 2);
}

Test(folder, an_index_is_read_as_python_reads_it) {
  write_shard(FIRST, "a", "c", 1);
  write_shard(SECOND, "b", "d", 2);
  test_write_text(INDEX,
                  "{\"metadata\": {\"total_size\": NaN}, \"weight_map\": {\"z\": \"old\"}, "
                  "\"weight_map\": {\"a\": \"gone\", \"b\": \"" SECOND "\", \"a\": \"" FIRST
                  "\"}}");
  cr_expect(value_of(".", "a") == 1 && value_of(".", "b") == 2);
}

Test(folder, indexes_that_disagree_with_their_shards) {
  test_write_text(INDEX, "{" MAP "}");
  write_shard(FIRST, "a", "b", 1);
  EXPECT_FOLDER_REFUSED(NBK_IO_FAILURE, SECOND ": cannot open it");
  test_write_text(SECOND, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, SECOND ": this is a Git LFS pointer");
  write_shard(SECOND, "c", "d", 2);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "puts \"b\" in ./" SECOND ", which does not have it");
  write_shard(FIRST, "a", "c", 1);
  write_shard(SECOND, "b", "c", 2);
  EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, "\"c\" is in both");
}

Test(folder, malformed_indexes) {
  const char *cases[][2] = {
      {"{\"architectures\": []}", "no weight_map"},
      {"{\"weight_map\": {\"a\": 1}}", "no file name for \"a\""},
      {"{\"weight_map\": {\"a\": \"../" FIRST "\"}}", "outside the folder"},
      {"{\"weight_map\": {\"a\": \"/" FIRST "\"}}", "outside the folder"},
      {"{\"weight_map\": {}}", "weight_map is empty"},
      {"{" MAP, "not valid JSON"},
      {"{\n" MAP ",\n}", "line 2, column 97: a trailing comma"},
      {"\xFF\xFE{", "UTF-16"},
  };
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    test_write_text(INDEX, cases[i][0]);
    EXPECT_FOLDER_REFUSED(NBK_BAD_FILE, cases[i][1]);
  }
}
