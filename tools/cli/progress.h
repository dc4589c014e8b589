// One line of progress on standard error, if that is a terminal.
#ifndef TOOLS_CLI_PROGRESS_H
#define TOOLS_CLI_PROGRESS_H

#include <stdint.h>

void progress_start(uint64_t bytes);
void progress_add(uint64_t bytes);

// Clears the line, for what is printed next.
void progress_end(void);

#endif  // TOOLS_CLI_PROGRESS_H
