// Criterion's main, made to fail where its own would pass without testing anything.
#include <criterion/criterion.h>
#include <criterion/hooks.h>
#include <criterion/options.h>
#include <criterion/output.h>
#include <criterion/stats.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/backend.h"

static size_t passed;

ReportHook(POST_ALL)(struct criterion_global_stats *stats) { passed = stats->tests_passed; }

static bool run(struct criterion_test_set *tests) {
  const char *xml = getenv("XML_OUTPUT_FILE");
  const char *filter = getenv("TESTBRIDGE_TEST_ONLY");
  if (xml) criterion_add_output("xml", xml);
  if (filter) criterion_options.pattern = filter;
  if (!criterion_run_all_tests(tests)) return false;
  if (passed > 0) return true;
  if (tests->tests > 0 && test_may_skip()) {
    fputs("SKIPPED: there is no GPU. --config=gpu makes that a failure.\n", stderr);
    return true;
  }
  fputs("No test ran: none was linked in, or the filter matches none.\n", stderr);
  return false;
}

// Criterion finds main by its dynamic symbol, to divert each test's process.
__attribute__((visibility("default"))) int main(int argc, char **argv) {
  struct criterion_test_set *tests = criterion_initialize();
  // Each test is a process with a CUDA context of its own, and some fill much of the card.
  if (test_on_gpu()) criterion_options.jobs = 1;
  const bool good = !criterion_handle_args(argc, argv, true) || run(tests);
  criterion_finalize(tests);
  return good ? EXIT_SUCCESS : EXIT_FAILURE;
}
