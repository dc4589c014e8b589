#include "tools/cli/new_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/cli/commands.h"

static volatile sig_atomic_t caught_signal;

static void note_signal(int number) { caught_signal = number; }

bool new_folder_interrupted(void) { return caught_signal != 0; }

// Leaves alone those that are ignored, as under nohup.
static void handle_signals(void (*handler)(int)) {
  static const int ending[] = {SIGHUP, SIGINT, SIGTERM};
  for (size_t i = 0; i < sizeof ending / sizeof *ending; ++i) {
    if (signal(ending[i], handler) == SIG_IGN) signal(ending[i], SIG_IGN);
  }
}

file_path path_in(const char *folder, const char *name) {
  file_path path;
  snprintf(path.text, sizeof path.text, "%.*s/%.*s", PATH_MAX, folder, NAME_MAX, name);
  return path;
}

static bool is_dots(const char *name) { return strcmp(name, ".") == 0 || strcmp(name, "..") == 0; }

static bool is_empty_folder(const char *path) {
  DIR *listing = opendir(path);
  if (!listing) return false;
  const struct dirent *entry = readdir(listing);
  while (entry && is_dots(entry->d_name)) entry = readdir(listing);
  const bool empty = !entry;
  closedir(listing);
  return empty;
}

// Finds now what would make the final rename fail, or strand the user's shell.
static int check_replaceable(const char *path, const struct stat *old, const char *parent) {
  if (!S_ISDIR(old->st_mode) || !is_empty_folder(path))
    return failure("%s already exists; name a new or empty folder", path);
  struct stat other;
  const bool is_mounted = stat(parent, &other) == 0 && other.st_dev != old->st_dev;
  const bool is_current =
      stat(".", &other) == 0 && other.st_dev == old->st_dev && other.st_ino == old->st_ino;
  if (!is_mounted && !is_current) return 0;
  return failure("%s is %s, which cannot be replaced; name a folder inside it", path,
                 is_current ? "the current folder" : "a mount point");
}

int new_folder_open(new_folder *self, const char *path) {
  *self = (new_folder){0};
  size_t length = strlen(path);
  if (length == 0) return failure("OUT is empty");
  while (length > 1 && path[length - 1] == '/') --length;
  snprintf(self->path.text, sizeof self->path.text, "%.*s", (int)length, path);
  file_path copy = self->path;
  const char *parent = dirname(copy.text);

  const mode_t mask = umask(0);
  umask(mask);
  struct stat old = {.st_mode = 0777 & ~mask};
  if (lstat(self->path.text, &old) == 0) {
    TRY(check_replaceable(self->path.text, &old, parent));
  } else if (errno != ENOENT) {
    return system_failure(path, "write it");
  }
  handle_signals(note_signal);
  file_path draft = path_in(parent, ".nibkern-XXXXXX");
  if (!mkdtemp(draft.text)) return system_failure(path, "create a folder there");
  self->draft = draft;
  // Some file systems have no modes, and that is no failure.
  (void)chmod(draft.text, (old.st_mode & 07777) | S_IRWXU);
  return 0;
}

FILE *new_folder_start_file(const new_folder *self, const char *name) {
  FILE *stream = fopen(path_in(self->draft.text, name).text, "wbx");
  if (!stream) system_failure(path_in(self->path.text, name).text, "create it");
  return stream;
}

int new_folder_end_file(const new_folder *self, const char *name, FILE *stream) {
  const bool written = fflush(stream) == 0 && !ferror(stream) && fsync(fileno(stream)) == 0;
  const int status = written ? 0 : system_failure(path_in(self->path.text, name).text, "write it");
  fclose(stream);
  return status;
}

// Not every file system can, and the files themselves are flushed already.
static void flush_folder(const char *path) {
  const int folder = open(path, O_RDONLY | O_DIRECTORY);
  if (folder < 0) return;
  (void)fsync(folder);
  close(folder);
}

int new_folder_publish(new_folder *self) {
  if (caught_signal) return EXIT_FAILURE;
  flush_folder(self->draft.text);
  // A folder can be renamed over nothing but an empty one, whatever has appeared meanwhile.
  if (rename(self->draft.text, self->path.text) != 0)
    return system_failure(self->path.text, "put it in place");
  self->draft.text[0] = '\0';
  flush_folder(path_in(self->path.text, "..").text);
  return 0;
}

void new_folder_close(new_folder *self) {
  DIR *listing = self->draft.text[0] ? opendir(self->draft.text) : NULL;
  if (listing) {
    for (const struct dirent *entry; (entry = readdir(listing));) {
      if (!is_dots(entry->d_name)) unlink(path_in(self->draft.text, entry->d_name).text);
    }
    closedir(listing);
    rmdir(self->draft.text);
  }
  handle_signals(SIG_DFL);
  if (caught_signal) raise(caught_signal);
}
