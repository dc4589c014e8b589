#include "examples/llama/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[1024];

void llama_set_error(const char *format, ...) {
  char text[sizeof message] = "";
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  nbk_escape(message, sizeof message, text, strlen(text));
}

const char *llama_error(void) { return message; }
