// Every name, path and value that the tool prints goes through print_text.
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/messages.h"
#include "tools/cli/progress.h"

size_t print_text(FILE *stream, const char *text, size_t bytes) {
  const size_t length = nbk_escape(NULL, 0, text, bytes);
  char *escaped = malloc(length + 1);
  if (escaped) nbk_escape(escaped, length + 1, text, bytes);
  fputs(escaped ? escaped : "(out of memory)", stream);
  free(escaped);
  return length;
}

__attribute__((format(printf, 1, 0))) static void report(const char *format, va_list arguments) {
  char message[16384];
  vsnprintf(message, sizeof message, format, arguments);
  progress_end();
  fputs("nibkern: ", stderr);
  print_text(stderr, message, strlen(message));
  fputc('\n', stderr);
}

int usage_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  report(format, arguments);
  va_end(arguments);
  fputs("Try `nibkern --help`.\n", stderr);
  return EXIT_USAGE;
}

int failure(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  report(format, arguments);
  va_end(arguments);
  return EXIT_FAILURE;
}

int system_failure(const char *path, const char *action) {
  return failure("%s: cannot %s: %s", path, action, strerror(errno));
}

void notice(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  report(format, arguments);
  va_end(arguments);
}

int checked(nbk_status status) {
  static const char flag[] = "NBK_MODEL_AS_STORED";
  if (status == NBK_OK) return 0;
  const char *message = nbk_last_error();
  // The library advises its flag, which here is an option.
  const char *advice = strstr(message, flag);
  if (!advice) return failure("%s", message);
  return failure("%.*s--as-stored with convert or inspect%s", (int)(advice - message), message,
                 advice + strlen(flag));
}
