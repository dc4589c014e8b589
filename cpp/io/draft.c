#include "cpp/io/draft.h"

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

// Gives the draft a hidden name: links the nameless file, or creates one if there is none.
static nbk_status take_hidden_name(nbk_draft *draft) {
  for (int attempt = 0; attempt < NAMING_ATTEMPTS; ++attempt) {
    snprintf(draft->hidden_name, sizeof draft->hidden_name, ".nibkern-%d-%d.part", (int)getpid(),
             attempt);
    if (draft->file < 0) {
      draft->file =
          openat(draft->folder, draft->hidden_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      if (draft->file >= 0) return NBK_OK;
    } else if (linkat(AT_FDCWD, path_of(draft->file).text, draft->folder, draft->hidden_name,
                      AT_SYMLINK_FOLLOW) == 0) {
      return NBK_OK;
    }
    if (errno != EEXIST) break;
  }
  draft->hidden_name[0] = '\0';
  return NBK_SYSTEM_FAILURE(draft->path, "create a file in its folder");
}

static nbk_status open_folder(nbk_draft *draft) {
  const char *slash = strrchr(draft->path, '/');
  char folder[PATH_MAX] = ".";
  draft->name = slash ? slash + 1 : draft->path;
  if (slash) snprintf(folder, sizeof folder, "%.*s", (int)(draft->name - draft->path), draft->path);
  draft->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  return draft->folder >= 0 ? NBK_OK : NBK_SYSTEM_FAILURE(draft->path, "open its folder");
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

nbk_status nbk_draft_open(nbk_draft *draft, const char *path) {
  *draft = (nbk_draft){.folder = -1, .file = -1};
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
  snprintf(draft->path, sizeof draft->path, "%s", path);
  NBK_TRY(open_folder(draft));
  // A nameless file can be linked only through /proc.
  if (access(path_of(draft->folder).text, F_OK) == 0) {
    draft->file = openat(draft->folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  }
  if (draft->file < 0) NBK_TRY(take_hidden_name(draft));
  // A private file stays private. Some file systems have no modes, and that is no failure.
  if (exists) (void)fchmod(draft->file, old.st_mode & 0777);
  return NBK_OK;
}

nbk_status nbk_draft_reserve(nbk_draft *draft, uint64_t bytes) {
  // Asked first, because a failing fallocate fills the disk on its way.
  struct statvfs disk;
  if (fstatvfs(draft->file, &disk) == 0 && disk.f_blocks > 0 && disk.f_frsize > 0 &&
      bytes / disk.f_frsize > disk.f_bfree) {
    return NBK_FAIL(NBK_IO_FAILURE, draft->path,
                    "it needs %" PRIu64 " bytes, and the disk has %" PRIu64 " free", bytes,
                    (uint64_t)disk.f_bavail * disk.f_frsize);
  }
  if (fallocate(draft->file, 0, 0, (off_t)bytes) == 0) return NBK_OK;
  if (errno != ENOSPC && errno != EDQUOT && errno != EFBIG) return NBK_OK;  // It cannot reserve.
  return NBK_SYSTEM_FAILURE(draft->path, "reserve its space");
}

nbk_status nbk_draft_write(nbk_draft *draft, uint64_t offset, const void *data, uint64_t bytes) {
  for (uint64_t done = 0; done < bytes;) {
    const ssize_t written =
        pwrite(draft->file, (const uint8_t *)data + done, bytes - done, (off_t)(offset + done));
    if (written < 0 && errno != EINTR) return NBK_SYSTEM_FAILURE(draft->path, "write it");
    if (written > 0) done += (uint64_t)written;
  }
  return NBK_OK;
}

nbk_status nbk_draft_publish(nbk_draft *draft) {
  if (fsync(draft->file) != 0) return NBK_SYSTEM_FAILURE(draft->path, "flush it to disk");
  if (draft->hidden_name[0] == '\0') NBK_TRY(take_hidden_name(draft));
  if (renameat(draft->folder, draft->hidden_name, draft->folder, draft->name) != 0) {
    return NBK_SYSTEM_FAILURE(draft->path, "put it in place");
  }
  draft->hidden_name[0] = '\0';
  // The file is whole and in place whatever this says.
  (void)fsync(draft->folder);
  return NBK_OK;
}

void nbk_draft_close(nbk_draft *draft) {
  if (draft->hidden_name[0] != '\0') unlinkat(draft->folder, draft->hidden_name, 0);
  if (draft->file >= 0) close(draft->file);
  if (draft->folder >= 0) close(draft->folder);
}
