#include "tests/io/models.h"

#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/support/expect.h"
#include "tests/support/files.h"

enum { MOST_TENSORS = 12, CHECKPOINTS = 26 };

void test_write_json(const char *path, const char *text) {
  char json[1024];
  snprintf(json, sizeof json, "%s", text);
  for (char *quote = json; (quote = strchr(quote, '\''));) *quote = '"';
  test_write_text(path, json);
}

void test_write_model(const char *settings, const test_stored *tensors) {
  mkdir("m", 0700);
  remove("m/config.json");
  if (settings) {
    char config[1024];
    snprintf(config, sizeof config, "{'quantization_config': %s}", settings);
    test_write_json("m/config.json", config);
  }
  test_write_tensors("m/model.safetensors", tensors);
}

void test_write_tensors(const char *path, const test_stored *tensors) {
  nbk_safetensors_entry entries[MOST_TENSORS];
  nbk_safetensors_contents contents = {.tensors = entries};
  for (const test_stored *tensor = tensors; tensor->name; ++tensor) {
    nbk_safetensors_entry entry = {.name = tensor->name,
                                   .name_bytes = strlen(tensor->name),
                                   .type = nbk_safetensors_type(tensor->dtype),
                                   .shape = tensor->shape,
                                   .bytes = (uint64_t)nbk_dtype_bits(tensor->dtype)};
    while (entry.rank < 4 && entry.shape[entry.rank])
      entry.bytes *= (uint64_t)entry.shape[entry.rank++];
    entry.bytes /= 8;
    entries[contents.tensor_count++] = entry;
  }
  nbk_safetensors_writer *writer;
  REQUIRE_OK(nbk_safetensors_create(&writer, path, &contents));
  static const uint8_t zeros[1 << 16];
  for (int64_t i = 0; i < contents.tensor_count; ++i) {
    const uint8_t *data = tensors[i].data;
    for (uint64_t done = 0; done < entries[i].bytes; done += sizeof zeros) {
      REQUIRE_OK(nbk_safetensors_append(writer, i, data ? data + done : zeros,
                                        nbk_min(entries[i].bytes - done, sizeof zeros)));
    }
  }
  REQUIRE_OK(nbk_safetensors_commit(writer));
}

void test_each_checkpoint(void (*check)(const char *folder, const nbk_safetensors *expected)) {
  char pattern[PATH_MAX];
  snprintf(pattern, sizeof pattern, "%s/tests/checkpoints/*/expected.safetensors",
           test_start_folder());
  glob_t found;
  cr_assert_eq(glob(pattern, 0, NULL, &found), 0);
  cr_assert_eq(found.gl_pathc, CHECKPOINTS);
  for (size_t i = 0; i < found.gl_pathc; ++i) {
    nbk_safetensors *expected;
    REQUIRE_OK(nbk_safetensors_open(&expected, found.gl_pathv[i]));
    *strrchr(found.gl_pathv[i], '/') = '\0';
    check(found.gl_pathv[i], expected);
    nbk_safetensors_close(expected);
  }
  globfree(&found);
}

nbk_tensor test_dequantize_rows(const nbk_model *model, int64_t index, int64_t first,
                                int64_t count) {
  nbk_quantized rows = {.struct_size = sizeof rows};
  nbk_tensor backing;
  nbk_tensor floats;
  REQUIRE_OK(nbk_model_load(&rows, &backing, model, index, first, count));
  REQUIRE_OK(
      nbk_tensor_create(&floats, NBK_F32, nbk_cpu(), rows.codes.rank, rows.codes.shape, NULL));
  REQUIRE_OK(rows.scales.dtype ? nbk_dequantize(NULL, &floats.view, &rows, NULL)
                               : nbk_cast(NULL, &floats.view, &rows.codes, NULL));
  nbk_tensor_destroy(&backing);
  return floats;
}

static float float_at(const nbk_view *view, int64_t index) {
  float value;
  memcpy(&value, (const uint8_t *)view->data + 4 * (view->offset + index), sizeof value);
  return value;
}

void test_expect_same_floats(const char *label, const nbk_view *got, const nbk_view *expected) {
  REQUIRE(got->dtype == NBK_F32 && got->rank == expected->rank &&
              memcmp(got->shape, expected->shape, (size_t)got->rank * sizeof *got->shape) == 0,
          "%s has the wrong type or shape", label);
  for (int64_t i = 0; i < nbk_view_count(got); ++i) {
    REQUIRE(float_at(got, i) == float_at(expected, i), "%s: element %" PRId64 " is %.9g, not %.9g",
            label, i, float_at(got, i), float_at(expected, i));
  }
}

float test_weight_at(const char *path, const char *name, int64_t element) {
  nbk_model *model;
  REQUIRE_OK(nbk_model_open(&model, path));
  const int64_t index = nbk_model_find(model, name);
  REQUIRE(index >= 0, "%s has no %s", path, name);
  const nbk_safetensors_entry *weight = &nbk_model_list(model)->tensors[index];
  const int64_t row_elements = weight->count / weight->shape[0];
  nbk_tensor row = test_dequantize_rows(model, index, element / row_elements, 1);
  const float value = float_at(&row.view, element % row_elements);
  nbk_tensor_destroy(&row);
  nbk_model_close(model);
  return value;
}

void test_expect_weight(const char *path, const char *name, int64_t element, float value) {
  const float got = test_weight_at(path, name, element);
  cr_expect_eq(got, value, "%s: %s[%" PRId64 "] is %g, not %g", path, name, element, got, value);
}

void test_expect_model_refused(const char *path, nbk_status status, const char *words) {
  nbk_model *model;
  EXPECT_REFUSAL(nbk_model_open(&model, path), status, words);
  nbk_model_close(model);
}
