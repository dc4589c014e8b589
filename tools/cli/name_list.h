// Names for one line of a message: the first ones, and a count of the rest.
#ifndef TOOLS_CLI_NAME_LIST_H
#define TOOLS_CLI_NAME_LIST_H

#include <stdint.h>

// Starts zeroed.
typedef struct name_list {
  int64_t count;
  int64_t shown;
  char text[1024];
} name_list;

void name_list_add(name_list *self, const char *name);

// Ends the list.
const char *name_list_text(name_list *self);

#endif  // TOOLS_CLI_NAME_LIST_H
