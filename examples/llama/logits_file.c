#include "examples/llama/logits_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <nibkern/io/model.h>
#include <string.h>
#include <sys/stat.h>

static bool is_stream(const char *path) {
  struct stat file;
  return stat(path, &file) == 0 && (S_ISFIFO(file.st_mode) || S_ISCHR(file.st_mode));
}

// By inode, and through links to files: the Hugging Face cache keeps the real ones elsewhere. Takes
// over the descriptor.
static bool holds_file(int folder, const struct stat *wanted) {
  DIR *entries = folder >= 0 ? fdopendir(folder) : NULL;
  if (!entries) return false;
  bool found = false;
  for (const struct dirent *entry; !found && (entry = readdir(entries));) {
    const char *name = entry->d_name;
    struct stat file;
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) continue;
    if (fstatat(folder, name, &file, 0) != 0) continue;
    found = S_ISDIR(file.st_mode)
                ? holds_file(openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW), wanted)
                : file.st_dev == wanted->st_dev && file.st_ino == wanted->st_ino;
  }
  closedir(entries);
  return found;
}

bool check_logits_path(const char *path, const char *folder, bool force) {
  struct stat file;
  if (stat(path, &file) != 0) return errno == ENOENT || FAIL("%s: %s", path, strerror(errno));
  if (is_stream(path)) return true;
  if (!S_ISREG(file.st_mode)) return FAIL("%s is not a file", path);
  nbk_model *model;
  TRY_NBK(nbk_model_open(&model, folder));
  const bool has_weights = nbk_model_has_file(model, path);
  nbk_model_close(model);
  if (has_weights || holds_file(open(folder, O_RDONLY | O_DIRECTORY), &file)) {
    return FAIL("%s is a file of the model's folder, which --logits never replaces", path);
  }
  return force || FAIL("%s exists; --force replaces it", path);
}

FILE *open_logits_file(const char *path, bool force) {
  return fopen(path, force || is_stream(path) ? "wb" : "wbx");
}
