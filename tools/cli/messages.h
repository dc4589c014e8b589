// How the tool reports errors, and prints text that it did not write.
//
// Throughout the tool, a function that returns an int gives 0, or the exit status after printing
// what is wrong.
#ifndef TOOLS_CLI_MESSAGES_H
#define TOOLS_CLI_MESSAGES_H

#include <nibkern.h>
#include <stdio.h>

enum { EXIT_USAGE = 2 };

// For statuses, and for exit statuses, whose success is 0 too.
#define TRY(call)                      \
  do {                                 \
    const nbk_status tried = (call);   \
    if (tried != NBK_OK) return tried; \
  } while (0)

// Each prints one message to standard error, and returns the exit status for it.
int usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
int failure(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Words errno as "<path>: cannot <action>: <reason>".
int system_failure(const char *path, const char *action);

// 0 for NBK_OK. Otherwise it prints the library's message.
int checked(nbk_status status);

// A message on standard error about something that is no failure.
void notice(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Prints text from a file or the user, with all that could drive a terminal or hide escaped.
// Returns how many bytes that took.
size_t print_text(FILE *stream, const char *text, size_t bytes);

#endif  // TOOLS_CLI_MESSAGES_H
