#include "tests/tools/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "tests/support/backend.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

outcome run_shell(const char *command) {
  char line[2048];
  snprintf(line, sizeof line, "exec 2>&1; %s", command);
  setenv("ROOT", test_start_folder(), 1);
  setenv("DEVICE", test_on_gpu() ? "cuda" : "cpu", 1);
  FILE *pipe = popen(line, "r");  // NOLINT(bugprone-command-processor): the tests are shell lines.
  REQUIRE(pipe, "cannot run %s", command);
  outcome result = {0};
  result.output[fread(result.output, 1, sizeof result.output - 1, pipe)] = '\0';
  const int status = pclose(pipe);
  result.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  return result;
}

void expect_shell(const char *command, int status, const char *words) {
  const outcome result = run_shell(command);
  cr_expect(result.status == status && strstr(result.output, words),
            "%s: wanted status %d and \"%s\", got %d and:\n%s", command, status, words,
            result.status, result.output);
}
