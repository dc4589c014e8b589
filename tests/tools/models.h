// Small models for the tool's tests, and a look at what it makes of them.
#ifndef TESTS_TOOLS_MODELS_H
#define TESTS_TOOLS_MODELS_H

#include "tests/io/models.h"
#include "tests/support/expect.h"

// Writes the folder "m" afresh, with this config.json in single quotes.
#define WRITE_FOLDER(config, ...)             \
  do {                                        \
    WRITE_MODEL(NULL, __VA_ARGS__);           \
    test_write_json("m/config.json", config); \
  } while (0)

// A weight of a model has these values, each within the tolerance.
void expect_weight(const char *model, const char *name, const float *values, int64_t count,
                   float tolerance);
#define EXPECT_WEIGHT(model, name, ...) \
  expect_weight(model, name, (float[]){__VA_ARGS__}, COUNT_OF(((float[]){__VA_ARGS__})), 0)

// `nibkern inspect` lists exactly these tensors, each as "name type [shape];".
void expect_tensors(const char *model, const char *listing);

#endif  // TESTS_TOOLS_MODELS_H
