#include "tools/cli/names.h"

#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

file_path path_of(const char *text) {
  file_path path;
  snprintf(path.text, sizeof path.text, "%s", text);
  return path;
}

file_path path_in(const char *folder, const char *name) {
  file_path path;
  snprintf(path.text, sizeof path.text, "%.*s%s%.*s", PATH_MAX, folder,
           matches(folder, "*/") ? "" : "/", PATH_MAX, name);
  return path;
}

file_path parent_of(const char *path) {
  file_path copy = path_of(path);
  return path_of(dirname(copy.text));
}

const char *file_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

bool is_folder(const char *path) {
  struct stat about;
  return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool is_same_file(const char *a, const char *b) {
  struct stat first;
  struct stat second;
  return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

bool exists(const char *path) {
  struct stat about;
  return lstat(path, &about) == 0;
}

bool matches(const char *name, const char *pattern) { return fnmatch(pattern, name, 0) == 0; }

bool matches_any(const char *name, const char *const *patterns) {
  while (*patterns && !matches(name, *patterns)) ++patterns;
  return *patterns;
}
