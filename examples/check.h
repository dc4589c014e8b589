// The examples' whole error handling: print the library's message and leave.
#ifndef EXAMPLES_CHECK_H
#define EXAMPLES_CHECK_H

#include <nibkern.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(nbk_status status) {
  if (status == NBK_OK) return;
  fprintf(stderr, "%s: %s\n", nbk_status_name(status), nbk_last_error());
  exit(EXIT_FAILURE);
}

#endif  // EXAMPLES_CHECK_H
