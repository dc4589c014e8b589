#include "tests/tools/models.h"

#include <math.h>
#include <stdio.h>

#include "tests/tools/program.h"

void expect_weight(const char *model, const char *name, const float *values, int64_t count,
                   float tolerance) {
  nbk_model *opened;
  REQUIRE_OK(nbk_model_open(&opened, model));
  const int64_t index = nbk_model_find(opened, name);
  REQUIRE(index >= 0, "%s has no %s", model, name);
  const nbk_safetensors_entry *weight = &nbk_model_list(opened)->tensors[index];
  cr_assert_eq(weight->count, count, "%s", name);
  nbk_tensor floats = test_dequantize_rows(opened, index, 0, weight->shape[0]);
  const float *got = floats.view.data;
  for (int i = 0; i < count; ++i)
    EXPECT(got[i] == values[i] || fabsf(got[i] - values[i]) <= tolerance, "%s[%d] is %g, not %g",
           name, i, got[i], values[i]);
  nbk_tensor_destroy(&floats);
  nbk_model_close(opened);
}

void expect_tensors(const char *model, const char *listing) {
  char command[256];
  snprintf(command, sizeof command,
           NIBKERN "inspect %s | grep -v '^metadata: \\|^tensors: ' | tr -s ' \\n' ' ;'", model);
  const outcome result = run_shell(command);
  cr_expect_str_eq(result.output, listing);
}
