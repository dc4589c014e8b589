// Assertions about statuses. Criterion reports each passing assertion to its parent process, which
// is slow, so those in loops speak only on failure.
#ifndef TESTS_SUPPORT_EXPECT_H
#define TESTS_SUPPORT_EXPECT_H

#include <criterion/criterion.h>
#include <nibkern.h>
#include <string.h>

#define REQUIRE(condition, ...)                    \
  do {                                             \
    if (!(condition)) cr_assert_fail(__VA_ARGS__); \
  } while (0)

// The test goes on, to show which other cases fail.
#define EXPECT(condition, ...)                     \
  do {                                             \
    if (!(condition)) cr_expect_fail(__VA_ARGS__); \
  } while (0)

#define REQUIRE_OK(call) REQUIRE((call) == NBK_OK, "%s: %s", #call, nbk_last_error())

// The call fails with that status, and its message contains `words`.
#define EXPECT_REFUSAL(call, status, words)                                        \
  do {                                                                             \
    const nbk_status refusal = (call);                                             \
    cr_expect(refusal == (status) && strstr(nbk_last_error(), words),              \
              "wanted %s with \"%s\", got %s: %s", nbk_status_name(status), words, \
              nbk_status_name(refusal), nbk_last_error());                         \
  } while (0)

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

#endif  // TESTS_SUPPORT_EXPECT_H
