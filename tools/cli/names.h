// Paths, and the names of files and tensors.
#ifndef TOOLS_CLI_NAMES_H
#define TOOLS_CLI_NAMES_H

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

// With room for more than the longest path, so that the system refuses what is too long.
typedef struct file_path {
  char text[2 * PATH_MAX + 2];
} file_path;

file_path path_of(const char *text);
file_path path_in(const char *folder, const char *name);
file_path parent_of(const char *path);

// What follows the last slash.
const char *file_name(const char *path);

// These follow links.
bool is_folder(const char *path);
bool is_same_file(const char *a, const char *b);

// Also true for a link to nothing.
bool exists(const char *path);

// Patterns are the shell's, but * also matches dots and slashes. NULL ends a list.
bool matches(const char *name, const char *pattern);
bool matches_any(const char *name, const char *const *patterns);

#endif  // TOOLS_CLI_NAMES_H
