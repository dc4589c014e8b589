#include <string.h>

#include "cpp/tensor/error.h"
#include "tests/support/harness.h"

static void expect_shown(const char *text, uint64_t bytes, const char *expected) {
  char shown[64];
  char again[64];
  cr_expect_eq(nbk_escape(shown, sizeof shown, text, bytes), strlen(expected));
  cr_expect_str_eq(shown, expected);
  cr_expect_leq(strlen(shown), 4 * bytes);
  nbk_escape(again, sizeof again, shown, strlen(shown));
  cr_expect_str_eq(again, expected);
}

#define EXPECT_SHOWN(text, expected) expect_shown(text, sizeof(text) - 1, expected)

Test(escape, ordinary_text_stays) {
  EXPECT_SHOWN("", "");
  EXPECT_SHOWN("a.b \\ \"c\" é 模型 שלום 😀", "a.b \\ \"c\" é 模型 שלום 😀");
}

Test(escape, controls_and_invisible_characters_are_spelled_out) {
  EXPECT_SHOWN("\x1b[2J\n\0\x7f", "\\x1b[2J\\x0a\\x00\\x7f");
  EXPECT_SHOWN("\xc2\x9b", "\\u009b");
  // NOLINTNEXTLINE(misc-misleading-bidirectional)
  EXPECT_SHOWN("\xe2\x80\xae\xe2\x81\xa6\xe2\x80\xa8", "\\u202e\\u2066\\u2028");
  EXPECT_SHOWN("\xf3\xa0\x81\x81", "\\U000e0041");
}

Test(escape, bytes_that_are_not_utf8_are_spelled_out) {
  EXPECT_SHOWN("\x9b\xff", "\\x9b\\xff");
  EXPECT_SHOWN("\xc0\x9b", "\\xc0\\x9b");                      // An overlong escape.
  EXPECT_SHOWN("\xed\xa0\x80", "\\xed\\xa0\\x80");             // A surrogate.
  EXPECT_SHOWN("\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80");    // Past the last code point.
  EXPECT_SHOWN("\xe6\xa8z\xe6\xa8", "\\xe6\\xa8z\\xe6\\xa8");  // Cut short.
}

Test(escape, a_short_buffer_gets_whole_characters) {
  char shown[5];
  cr_expect_eq(nbk_escape(NULL, 0, "ab模c", 6), 6);
  cr_expect_eq(nbk_escape(shown, sizeof shown, "ab模c", 6), 6);
  cr_expect_str_eq(shown, "ab");
}

Test(escape, every_message_is_escaped) {
  nbk_set_error("a\x1b.json", "\"%s\" is missing", "b\xc2\x9b");
  cr_expect_str_eq(nbk_last_error(), "a\\x1b.json: \"b\\u009b\" is missing");
}
