#include "cpp/io/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { NAMING_ATTEMPTS = 1000 };

typedef struct descriptor_path {
  char text[32];
} descriptor_path;

static descriptor_path path_of(int descriptor) {
  descriptor_path path;
  snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
  return path;
}

// Gives the file a hidden name: links the nameless file, or creates one if there is none.
static nbk_status take_hidden_name(nbk_atomic_file *self) {
  for (int attempt = 0; attempt < NAMING_ATTEMPTS; ++attempt) {
    snprintf(self->hidden_name, sizeof self->hidden_name, ".nibkern-%d-%d.part", (int)getpid(),
             attempt);
    if (self->file < 0) {
      self->file =
          openat(self->folder, self->hidden_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      if (self->file >= 0) return NBK_OK;
    } else if (linkat(AT_FDCWD, path_of(self->file).text, self->folder, self->hidden_name,
                      AT_SYMLINK_FOLLOW) == 0) {
      return NBK_OK;
    }
    if (errno != EEXIST) break;
  }
  self->hidden_name[0] = '\0';
  return NBK_SYSTEM_FAILURE(self->path, "create a file in its folder");
}

static nbk_status open_folder(nbk_atomic_file *self) {
  const char *slash = strrchr(self->path, '/');
  char folder[PATH_MAX] = ".";
  self->name = slash ? slash + 1 : self->path;
  if (slash) snprintf(folder, sizeof folder, "%.*s", (int)(self->name - self->path), self->path);
  self->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  return self->folder >= 0 ? NBK_OK : NBK_SYSTEM_FAILURE(self->path, "open its folder");
}

static bool is_standard_stream(const struct stat *file) {
  for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; ++descriptor) {
    struct stat stream;
    if (fstat(descriptor, &stream) == 0 && stream.st_dev == file->st_dev &&
        stream.st_ino == file->st_ino)
      return true;
  }
  return false;
}

nbk_status nbk_atomic_file_open(nbk_atomic_file *self, const char *path) {
  *self = (nbk_atomic_file){.folder = -1, .file = -1};
  if (path[0] == '\0') return NBK_FAIL(NBK_INVALID, "the output", "its path is empty");
  struct stat old;
  const bool exists = stat(path, &old) == 0;
  if (!exists && errno != ENOENT) return NBK_SYSTEM_FAILURE(path, "write it");
  // Renaming over a device such as /dev/null would destroy it.
  if (exists && !S_ISREG(old.st_mode)) {
    return NBK_FAIL(NBK_IO_FAILURE, path, "it is %s; name a file to write",
                    S_ISDIR(old.st_mode) ? "a folder" : "not a regular file");
  }
  // So would renaming over /dev/stdout, which looks regular when it is redirected.
  if (exists && is_standard_stream(&old)) {
    return NBK_FAIL(NBK_IO_FAILURE, path,
                    "it is one of this process's standard streams; name another file");
  }
  snprintf(self->path, sizeof self->path, "%s", path);
  NBK_TRY(open_folder(self));
  // A nameless file can be linked only through /proc.
  if (access(path_of(self->folder).text, F_OK) == 0) {
    self->file = openat(self->folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  }
  if (self->file < 0) NBK_TRY(take_hidden_name(self));
  // A private file stays private. Some file systems have no modes, and that is no failure.
  if (exists) (void)fchmod(self->file, old.st_mode & 0777);
  return NBK_OK;
}

nbk_status nbk_atomic_file_reserve(nbk_atomic_file *self, uint64_t bytes) {
  // Asked first, because a failing fallocate fills the disk on its way.
  struct statvfs disk;
  if (fstatvfs(self->file, &disk) == 0 && disk.f_blocks > 0 && disk.f_frsize > 0 &&
      bytes / disk.f_frsize > disk.f_bfree) {
    return NBK_FAIL(NBK_IO_FAILURE, self->path,
                    "it needs %" PRIu64 " bytes, and the disk has %" PRIu64 " free", bytes,
                    (uint64_t)disk.f_bavail * disk.f_frsize);
  }
  if (fallocate(self->file, 0, 0, (off_t)bytes) == 0) return NBK_OK;
  if (errno != ENOSPC && errno != EDQUOT && errno != EFBIG) return NBK_OK;  // It cannot reserve.
  return NBK_SYSTEM_FAILURE(self->path, "reserve its space");
}

nbk_status nbk_atomic_file_write(nbk_atomic_file *self, uint64_t offset, const void *data,
                                 uint64_t bytes) {
  for (uint64_t done = 0; done < bytes;) {
    const ssize_t written =
        pwrite(self->file, (const uint8_t *)data + done, bytes - done, (off_t)(offset + done));
    if (written < 0 && errno != EINTR) return NBK_SYSTEM_FAILURE(self->path, "write it");
    if (written > 0) done += (uint64_t)written;
  }
  return NBK_OK;
}

nbk_status nbk_atomic_file_commit(nbk_atomic_file *self) {
  if (fsync(self->file) != 0) return NBK_SYSTEM_FAILURE(self->path, "flush it to disk");
  if (self->hidden_name[0] == '\0') NBK_TRY(take_hidden_name(self));
  if (renameat(self->folder, self->hidden_name, self->folder, self->name) != 0) {
    return NBK_SYSTEM_FAILURE(self->path, "put it in place");
  }
  self->hidden_name[0] = '\0';
  // The file is whole and in place whatever this says.
  (void)fsync(self->folder);
  return NBK_OK;
}

void nbk_atomic_file_close(nbk_atomic_file *self) {
  if (self->hidden_name[0] != '\0') unlinkat(self->folder, self->hidden_name, 0);
  if (self->file >= 0) close(self->file);
  if (self->folder >= 0) close(self->folder);
}
