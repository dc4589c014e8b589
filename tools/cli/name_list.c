#include "tools/cli/name_list.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { FULL_BYTES = 400 };

void name_list_add(name_list *self, const char *name) {
  const size_t used = strlen(self->text);
  ++self->count;
  if (used >= FULL_BYTES) return;
  snprintf(self->text + used, sizeof self->text - used, "%s%.*s", self->shown++ ? ", " : "",
           FULL_BYTES, name);
}

const char *name_list_text(name_list *self) {
  const size_t used = strlen(self->text);
  if (self->count > self->shown) {
    snprintf(self->text + used, sizeof self->text - used, " and %" PRId64 " more",
             self->count - self->shown);
  }
  return self->text;
}
