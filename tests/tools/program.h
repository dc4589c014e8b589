// Runs the project's programs as a user would, in the test's scratch folder.
#ifndef TESTS_TOOLS_PROGRAM_H
#define TESTS_TOOLS_PROGRAM_H

typedef struct outcome {
  int status;
  char output[8192];  // Both streams.
} outcome;

#define NIBKERN "\"$ROOT/tools/nibkern\" "

// A shell command, in which $ROOT holds tools/, examples/ and bench/, and $DEVICE is the back end.
outcome run_shell(const char *command);

// The command ends with that status and prints those words.
void expect_shell(const char *command, int status, const char *words);

#endif  // TESTS_TOOLS_PROGRAM_H
