// The reader and the writer of JSON configs.
#include "cpp/io/config.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/expect.h"
#include "tests/support/files.h"

TestSuite(config, .init = test_enter_scratch_folder, .fini = test_remove_scratch_folder);

static json_t *read_text(const char *text) {
  json_t *root;
  test_write_text("config.json", text);
  REQUIRE_OK(nbk_config_read(&root, "config.json"));
  return root;
}

// Releases the root.
static char *write_text(json_t *root) {
  static char text[1 << 16];
  FILE *file = fopen("out.json", "w+");
  cr_assert(file && nbk_config_write(file, root) && fseek(file, 0, SEEK_SET) == 0);
  text[fread(text, 1, sizeof text - 1, file)] = '\0';
  fclose(file);
  json_decref(root);
  return text;
}

Test(config, what_is_read_is_written_back) {
  const char *text =
      "{\n"
      "  \"z\": 10000.0,\n"
      "  \"a\": 10000,\n"
      "  \"reals\": [\n    0.1,\n    1e-5,\n    -0.0,\n    0.30000000000000004,\n    1e999\n  ],\n"
      "  \"huge\": -1000000000000000019884624838656,\n"
      "  \"python\": [\n    NaN,\n    Infinity,\n    -Infinity\n  ],\n"
      "  \"tagged\": {\n    \"__float__\": \"Infinity\"\n  },\n"
      "  \"\\u00E9\\\"\": \"NaN\\u0000\\u202E\\uD83D\\uDE00\",\n"
      "  \"empty\": [\n    {},\n    [],\n    null,\n    true\n  ]\n"
      "}\n";
  cr_expect_str_eq(write_text(read_text(text)), text);
}

Test(config, any_real_comes_back_with_its_bits) {
  json_t *reals = json_array();
  for (uint64_t bits = 1; json_array_size(reals) < 1000;) {
    bits = bits * 6364136223846793005U + 1442695040888963407U;
    double value;
    memcpy(&value, &bits, sizeof value);
    if (isfinite(value)) json_array_append_new(reals, json_real(value));
  }
  json_t *root = json_pack("{so}", "reals", reals);
  json_t *again = read_text(write_text(json_incref(root)));
  cr_expect(json_equal(root, again));
  json_decref(root);
  json_decref(again);
}

Test(config, takes_the_forms_that_editors_save) {
  const char *const forms[] = {
      "\xEF\xBB\xBF{\r\n\t\"a\": 1,\r\n\t\"b\": 2\r\n}\r\n\r\n",
      "\r {\"a\" : 1 ,\r\"\\u0062\":2}",
      "{\"a\": {\"first\": 0}, \"b\": 2, \"a\": 1}",
  };
  for (int i = 0; i < COUNT_OF(forms); ++i)
    cr_expect_str_eq(write_text(read_text(forms[i])), "{\n  \"a\": 1,\n  \"b\": 2\n}\n");
}

Test(config, refusals_name_the_line_and_the_cause) {
  const char *const cases[][2] = {
      {"{\n\"a\": 1,\n}", "config.json: the config is not valid JSON at line 2, column 7: a trail"},
      {"{\r\"a\": [\r\n1,\r]}", "line 3, column 2: a trailing comma"},
      {"{\n// why\n}", "line 2, column 1: JSON has no comments"},
      {"{\"a\": /* why */ 1}", "JSON has no comments"},
      {"{'a': 1}", "double quotes"},
      {"{\"a\": True}", "near 'True'"},
      {"{\"a\": NaNa}", "',' or '}' expected"},
      {"{\"a\": \"caf\xE9\"}", "save it as UTF-8"},
      {"\xFF\xFE{", "is UTF-16; save it as UTF-8"},
      {"{\"a\\u0000\": 1}", "a name has a NUL"},
      {"{\"a\": [1", "where it ends"},
      {"[]", "'{' expected"},
      {"{}{}", "text follows"},
      {"", "empty"},
  };
  json_t *root;
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    test_write_text("config.json", cases[i][0]);
    EXPECT_REFUSAL(nbk_config_read(&root, "config.json"), NBK_BAD_FILE, cases[i][1]);
    cr_expect_null(root);
  }
  test_write_file("config.json", "{\0}", 4);
  EXPECT_REFUSAL(nbk_config_read(&root, "config.json"), NBK_BAD_FILE, "UTF-16");
  char deep[256] = "{\"a\":";
  memset(deep + 5, '[', 250);
  test_write_text("config.json", deep);
  EXPECT_REFUSAL(nbk_config_read(&root, "config.json"), NBK_BAD_FILE, "nested too deeply");
}

Test(config, only_an_optional_file_may_be_absent) {
  json_t *root;
  REQUIRE_OK(nbk_config_read_optional(&root, "config.json"));
  cr_expect_null(root);
  EXPECT_REFUSAL(nbk_config_read(&root, "config.json"), NBK_IO_FAILURE, "cannot open it");
  cr_assert_eq(symlink("nowhere", "config.json"), 0);
  EXPECT_REFUSAL(nbk_config_read_optional(&root, "config.json"), NBK_IO_FAILURE, "cannot open it");
}

Test(config, accessors) {
  json_t *root = read_text(
      "{\"n\": [3, 0.5, -Infinity, {\"__float__\": \"Infinity\"}, 100000000000000000000, NaN],"
      "\"word\": \"NaN\", \"null\": null}");
  const json_t *list = nbk_config_get(root, "n");
  const double wanted[] = {3, 0.5, -INFINITY, INFINITY, 1e20};
  double value;
  for (int i = 0; i < COUNT_OF(wanted); ++i)
    cr_expect(nbk_config_number(&value, json_array_get(list, i)) && value == wanted[i], "%d", i);
  cr_expect(nbk_config_number(&value, json_array_get(list, 5)) && isnan(value));
  cr_expect(!nbk_config_is(json_array_get(list, 5), "NaN"));
  cr_expect(nbk_config_is(nbk_config_get(root, "word"), "NaN"));
  cr_expect(!nbk_config_number(&value, nbk_config_get(root, "word")));
  cr_expect(!nbk_config_get(root, "null") && !nbk_config_number(&value, NULL));
  const nbk_config_text quotes[] = {nbk_config_quote(list), nbk_config_quote(root)};
  cr_expect_str_eq(
      quotes[0].text,
      "[3, 0.5, -Infinity, {\"__float__\": \"Infinity\"}, 100000000000000000000, NaN]");
  cr_expect_str_eq(quotes[1].text + 92, "...");
  json_decref(root);
}
