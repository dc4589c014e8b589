#include "tools/cli/output.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "tools/cli/messages.h"

static volatile sig_atomic_t caught_signal;

static void note_signal(int number) { caught_signal = number; }

bool output_interrupted(void) { return caught_signal != 0; }

// Leaves alone those that are ignored, as under nohup.
static void handle_signals(void (*handler)(int)) {
  static const int ending[] = {SIGHUP, SIGINT, SIGTERM};
  for (size_t i = 0; i < sizeof ending / sizeof *ending; ++i) {
    if (signal(ending[i], handler) == SIG_IGN) signal(ending[i], SIG_IGN);
  }
}

static int file_exists(const char *path) {
  return failure("%s already exists; name another OUT, or replace it with --force", path);
}

int output_open_file(output *self, const input *from, const char *path, bool force,
                     const char *tensor) {
  *self = (output){.input = from, .path = path_of(path), .force = force, .in_place = force};
  if (path[0] == '\0') return failure("OUT is empty");
  TRY(input_check_output_file(from, path, tensor));
  // The library's writer is atomic, and replaces what is at its path.
  if (force) {
    self->staging = self->path;
    return 0;
  }
  if (exists(path)) return file_exists(path);
  if (errno != ENOENT) return system_failure(path, "write it");
  // The writer creates this name only when the file is whole, so a kill leaves nothing.
  uint64_t random;
  char name[32];
  if (getentropy(&random, sizeof random) != 0) return system_failure(path, "name its draft");
  snprintf(name, sizeof name, ".nibkern-%016" PRIx64, random);
  self->staging = path_in(parent_of(path).text, name);
  return 0;
}

static bool is_empty_folder(const char *path) {
  DIR *listing = opendir(path);
  if (!listing) return false;
  const struct dirent *entry = readdir(listing);
  while (entry && (matches(entry->d_name, ".") || matches(entry->d_name, "..")))
    entry = readdir(listing);
  const bool empty = !entry;
  closedir(listing);
  return empty;
}

static int check_existing_folder(const output *self) {
  const char *path = self->path.text;
  if (!is_folder(path)) return failure("%s already exists, and is not a folder", path);
  if (is_empty_folder(path)) return 0;
  const input_file *part = input_find_file(self->input, path);
  const bool holds_input =
      self->input->file_count > 0 && is_same_file(path, self->input->folder.text);
  if (holds_input || (part && part->role == FILE_SUBFOLDER && self->input->is_whole))
    return failure("%s already exists and belongs to the input's model; name another OUT", path);
  if (self->force) return 0;
  return failure("%s already exists; name a new or empty folder, or write into it with --force",
                 path);
}

// Renaming over a mount point fails, and over the current folder it would strand the user's shell.
static bool can_rename_over(const char *path, const struct stat *old) {
  struct stat parent;
  return S_ISDIR(old->st_mode) && is_empty_folder(path) && !is_same_file(path, ".") &&
         !matches(path, "*/.") && stat(path_in(path, "..").text, &parent) == 0 &&
         parent.st_dev == old->st_dev;
}

int output_open_folder(output *self, const input *from, const char *path, bool force) {
  *self = (output){.input = from, .path = path_of(path), .is_folder = true, .force = force};
  if (path[0] == '\0') return failure("OUT is empty");
  while (matches(self->path.text, "?*/")) *strrchr(self->path.text, '/') = '\0';
  const mode_t mask = umask(0);
  umask(mask);
  struct stat old = {.st_mode = 0777 & ~mask};
  if (lstat(self->path.text, &old) == 0) {
    TRY(check_existing_folder(self));
    self->in_place = !can_rename_over(self->path.text, &old);
  } else if (errno != ENOENT) {
    return system_failure(path, "write it");
  }
  handle_signals(note_signal);
  const file_path parent = self->in_place ? self->path : parent_of(self->path.text);
  file_path staging = path_in(parent.text, ".nibkern-XXXXXX");
  if (!mkdtemp(staging.text)) return system_failure(path, "create a folder there");
  self->staging = staging;
  // Some file systems have no modes, and that is no failure.
  if (!self->in_place) (void)chmod(staging.text, (old.st_mode & 07777) | S_IRWXU);
  return 0;
}

FILE *output_start_file(const output *self, const char *name) {
  FILE *stream = fopen(path_in(self->staging.text, name).text, "wbx");
  if (!stream) system_failure(path_in(self->path.text, name).text, "create it");
  return stream;
}

int output_end_file(const output *self, const char *name, FILE *stream) {
  const bool written = fflush(stream) == 0 && !ferror(stream) && fsync(fileno(stream)) == 0;
  const int status = written ? 0 : system_failure(path_in(self->path.text, name).text, "write it");
  fclose(stream);
  return status;
}

int output_checked(const output *self, nbk_status status) {
  if (status == NBK_OK) return 0;
  const char *name = file_name(self->staging.text);
  const char *found = matches(name, ".nibkern-*") ? strstr(nbk_last_error(), name) : NULL;
  return found ? failure("%s%s", self->path.text, found + strlen(name)) : checked(status);
}

// Not every file system can, and the files themselves are flushed already.
static void flush_folder(const char *path) {
  const int folder = open(path, O_RDONLY | O_DIRECTORY);
  if (folder < 0) return;
  (void)fsync(folder);
  close(folder);
}

static int move_file(const char *from, const char *to, bool replace) {
  int result = renameat2(AT_FDCWD, from, AT_FDCWD, to, replace ? 0 : RENAME_NOREPLACE);
  // NFS has no such flag.
  if (result != 0 && (errno == EINVAL || errno == ENOSYS)) {
    if (!replace && exists(to)) return file_exists(to);
    result = rename(from, to);
  }
  if (result == 0) return 0;
  return errno == EEXIST ? file_exists(to) : system_failure(to, "put it in place");
}

static int check_replaceable(const output *self, const char *path, bool by_folder) {
  struct stat old;
  if (lstat(path, &old) != 0) return 0;
  if (by_folder != S_ISDIR(old.st_mode))
    return failure("%s is in the way, since it is %s folder", path, by_folder ? "not a" : "a");
  // The input's files may be links to these.
  if (by_folder ||
      !(input_find_file(self->input, path) || nbk_model_has_file(self->input->model, path)))
    return 0;
  return failure("%s belongs to the input's model, and is never replaced; name another OUT", path);
}

static int check_entry(const output *self, const FTSENT *entry, const char *to) {
  return check_replaceable(self, to, entry->fts_info == FTS_D);
}

static int move_entry(const output *self, const FTSENT *entry, const char *to) {
  if (entry->fts_info != FTS_D) return move_file(entry->fts_path, to, self->force);
  return mkdir(to, 0777) == 0 || errno == EEXIST ? 0 : system_failure(to, "create it");
}

// Visits what is staged, each with its place in the output.
static int each_entry(output *self, int (*visit)(const output *, const FTSENT *, const char *)) {
  FTS *walk = fts_open((char *[]){self->staging.text, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
  if (!walk) return system_failure(self->path.text, "list its draft");
  int status = 0;
  for (const FTSENT *entry; status == 0 && (entry = fts_read(walk));) {
    if (entry->fts_level == 0 || entry->fts_info == FTS_DP) continue;
    const char *name = entry->fts_path + strlen(self->staging.text) + 1;
    status = visit(self, entry, path_in(self->path.text, name).text);
  }
  fts_close(walk);
  return status;
}

static int would_mislead_loaders(const struct dirent *entry) {
  return is_usual_weights_name(entry->d_name) || is_quantization_config_name(entry->d_name);
}

static int is_config(const struct dirent *entry) {
  return matches(entry->d_name, "config.json") ||
         (matches(entry->d_name, "*_config.json") && !would_mislead_loaders(entry));
}

int output_check_old_configs(const output *self) {
  struct dirent **old = NULL;
  const int count = self->in_place ? scandir(self->path.text, &old, is_config, alphasort) : 0;
  int status = count < 0 ? system_failure(self->path.text, "list it") : 0;
  for (int i = 0; i < count; ++i) {
    if (status == 0 && !exists(path_in(self->staging.text, old[i]->d_name).text)) {
      status = failure(
          "%s is not the input's, and loaders would apply it to the new model; remove it, or name "
          "another OUT",
          path_in(self->path.text, old[i]->d_name).text);
    }
    free(old[i]);
  }
  free((void *)old);
  return status;
}

// Replaces the files of the same names, and removes the rest of an earlier model's weights.
static int fill_folder(output *self) {
  struct dirent **old = NULL;
  const int count = self->force ? scandir(self->path.text, &old, would_mislead_loaders, NULL) : 0;
  int status =
      count < 0 ? system_failure(self->path.text, "list it") : each_entry(self, check_entry);
  for (int i = 0; status == 0 && i < count; ++i) {
    status = check_replaceable(self, path_in(self->path.text, old[i]->d_name).text, false);
    if (exists(path_in(self->staging.text, old[i]->d_name).text)) old[i]->d_name[0] = '\0';
  }
  if (status == 0) status = each_entry(self, move_entry);
  for (int i = 0; i < count; ++i) {
    const file_path stale = path_in(self->path.text, old[i]->d_name);
    if (status == 0 && old[i]->d_name[0] && unlink(stale.text) != 0)
      status = system_failure(stale.text, "remove it");
    free(old[i]);
  }
  free((void *)old);
  flush_folder(self->path.text);
  return status;
}

int output_commit(output *self) {
  if (caught_signal) return EXIT_FAILURE;
  if (self->in_place) return self->is_folder ? fill_folder(self) : 0;
  if (self->is_folder) {
    flush_folder(self->staging.text);
    // A folder can be renamed over nothing but an empty one, whatever has appeared meanwhile.
    if (rename(self->staging.text, self->path.text) != 0)
      return system_failure(self->path.text, "put it in place");
  } else {
    TRY(move_file(self->staging.text, self->path.text, false));
  }
  self->staging.text[0] = '\0';
  flush_folder(parent_of(self->path.text).text);
  return 0;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *where) {
  (void)about, (void)kind, (void)where;
  (void)remove(path);
  return 0;
}

void output_close(output *self) {
  if (self->staging.text[0] && (self->is_folder || !self->in_place))
    nftw(self->staging.text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  handle_signals(SIG_DFL);
  if (caught_signal) raise(caught_signal);
}
