#include "examples/llama/tokens.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TOKENS = 1 << 24, LONGEST_WORD = 40 };

typedef struct scanner {
  FILE *file;
  int next;
  int64_t line;
} scanner;

static void advance(scanner *self) {
  self->line += self->next == '\n';
  if (self->next != EOF) self->next = getc(self->file);
}

// Skips white space, and then `mark` if that comes next.
static bool take(scanner *self, int mark) {
  while (isspace(self->next)) advance(self);
  if (self->next != mark) return false;
  advance(self);
  return true;
}

// NumPy's savetxt writes 1.200000000000000000e+01. Without the exponent, 1.000 could be a thousand.
static bool parse_id(int32_t *out, const char *word) {
  char *end;
  const double id = strtod(word, &end);
  const char *point = strchr(word, '.');
  const bool is_whole = isdigit((unsigned char)*word) && !*end && !strpbrk(word, "xX") &&
                        id == floor(id) && id <= INT32_MAX &&
                        (!point || strlen(point) != 4 || strpbrk(point, "eE"));
  *out = is_whole ? (int32_t)id : 0;
  return is_whole;
}

static bool scan_id(scanner *self, int32_t *out) {
  char word[LONGEST_WORD + 1] = "";
  size_t length = 0;
  for (; self->next != EOF && !isspace(self->next); advance(self)) {
    if (self->next == '\0') return FAIL("there is a NUL byte; save the ids as UTF-8 text");
    if (length == LONGEST_WORD || (length > 0 && strchr(",]", self->next))) break;
    word[length++] = (char)self->next;
  }
  return (length < LONGEST_WORD && parse_id(out, word)) ||
         FAIL("expected an integer from 0 to %d, and found \"%s\"", INT32_MAX, word);
}

static bool append(token_list *list, int32_t id) {
  if (list->count == MOST_TOKENS) return FAIL("there are over %d ids", MOST_TOKENS);
  if (list->count == list->capacity) {
    const int64_t capacity = nbk_max(2 * list->capacity, 64);
    int32_t *ids = realloc(list->ids, (size_t)capacity * sizeof *ids);
    if (!ids) return FAIL("out of memory");
    list->ids = ids;
    list->capacity = capacity;
  }
  list->ids[list->count++] = id;
  return true;
}

static bool scan_list(scanner *self, token_list *list) {
  const int64_t before = list->count;
  advance(self);
  if (take(self, 0xEF) && !(take(self, 0xBB) && take(self, 0xBF))) return FAIL("expected an id");
  // A tokenizer's batch of one prompt is a list in a list.
  int depth = 0;
  while (depth < 2 && take(self, '[')) ++depth;
  while (!take(self, EOF) && self->next != ']') {
    int32_t id;
    TRY(scan_id(self, &id) && append(list, id));
    take(self, ',');
  }
  for (; depth > 0; --depth) {
    if (!take(self, ']')) return FAIL("expected the ] that ends the one list of ids");
  }
  if (!take(self, EOF)) return FAIL("there is more after the list of ids");
  return list->count > before || FAIL("there are no ids");
}

bool parse_tokens(token_list *list, const char *text) {
  scanner self = {.file = fmemopen((char *)text, strlen(text), "r")};
  if (!self.file) return FAIL("%s", strerror(errno));
  const bool ok = scan_list(&self, list);
  fclose(self.file);
  return ok;
}

bool read_tokens(token_list *list, const char *path) {
  const bool is_stdin = strcmp(path, "-") == 0;
  const char *name = is_stdin ? "standard input" : path;
  scanner self = {is_stdin ? stdin : fopen(path, "rb"), .line = 1};
  if (!self.file) return FAIL("%s: %s", name, strerror(errno));
  bool ok = scan_list(&self, list) ||
            FAIL("%s, line %lld: %s", name, (long long)self.line, llama_error());
  if (ferror(self.file)) ok = FAIL("%s: %s", name, strerror(errno));
  if (!is_stdin) fclose(self.file);
  return ok;
}
