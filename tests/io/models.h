// Quantized model folders for tests: those written on the spot, and those of tests/checkpoints.
#ifndef TESTS_IO_MODELS_H
#define TESTS_IO_MODELS_H

#include <nibkern/io/model.h>

// A tensor to store. Its shape ends at the first 0, and NULL data is all zero, so tests leave out
// what they do not need.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
typedef struct test_stored {
  const char *name;
  nbk_dtype dtype;
  int64_t shape[4];
  const void *data;
} test_stored;

// Writes JSON that is spelled with single quotes.
void test_write_json(const char *path, const char *text);

// Writes the folder "m" afresh. `settings` is its quantization_config, in single quotes, or NULL
// for no config. The tensors end at one with no name.
void test_write_model(const char *settings, const test_stored *tensors);
#define WRITE_MODEL(settings, ...) test_write_model(settings, (test_stored[]){__VA_ARGS__, {0}})

void test_write_tensors(const char *path, const test_stored *tensors);
#define WRITE_TENSORS(path, ...) test_write_tensors(path, (test_stored[]){__VA_ARGS__, {0}})

// Calls `check` with the path of each folder of tests/checkpoints, and its expected values.
void test_each_checkpoint(void (*check)(const char *folder, const nbk_safetensors *expected));

// The f32 values of a range of a weight, on the CPU. The caller destroys them.
nbk_tensor test_dequantize_rows(const nbk_model *model, int64_t index, int64_t first,
                                int64_t count);

// Two contiguous f32 views have the same shape and values.
void test_expect_same_floats(const char *label, const nbk_view *got, const nbk_view *expected);

// One value of a model's weight, by its row-major index.
float test_weight_at(const char *path, const char *name, int64_t element);
void test_expect_weight(const char *path, const char *name, int64_t element, float value);

void test_expect_model_refused(const char *path, nbk_status status, const char *words);

#endif  // TESTS_IO_MODELS_H
