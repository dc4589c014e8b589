#include "tools/cli/side_files.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tools/cli/commands.h"

// A folder often holds its weights in several formats.
static bool is_side_file(const char *name) {
  static const char *const others[] = {
      ".*",     "config.json", "*.safetensors", "*.index.json", "*.bin",   "*.pt",     "*.pth",
      "*.ckpt", "*.gguf",      "*.h5",          "*.msgpack",    "*.onnx*", "*.tflite", "*.ot"};
  for (size_t i = 0; i < sizeof others / sizeof *others; ++i) {
    if (fnmatch(others[i], name, 0) == 0) return false;
  }
  return true;
}

static int copy_stream(const new_folder *to, const char *name, FILE *in) {
  FILE *out = new_folder_start_file(to, name);
  if (!out) return EXIT_FAILURE;
  char buffer[1 << 16];
  while (!feof(in) && !ferror(in) && !ferror(out) && !new_folder_interrupted())
    fwrite(buffer, 1, fread(buffer, 1, sizeof buffer, in), out);
  return new_folder_end_file(to, name, out);
}

static int copy_file(const new_folder *to, const char *from, const char *name) {
  const file_path path = path_in(from, name);
  struct stat about;
  if (stat(path.text, &about) != 0) return system_failure(path.text, "open it");
  if (!S_ISREG(about.st_mode)) {
    notice("%s is not a file, and is left out", path.text);
    return 0;
  }
  FILE *in = fopen(path.text, "rb");
  if (!in) return system_failure(path.text, "open it");
  int status = copy_stream(to, name, in);
  if (status == 0 && ferror(in)) status = failure("%s: cannot read it", path.text);
  fclose(in);
  return status;
}

int copy_side_files(const new_folder *to, const char *from) {
  DIR *listing = opendir(from);
  if (!listing) return system_failure(from, "list it");
  int status = 0;
  for (const struct dirent *entry; status == 0 && (entry = readdir(listing));) {
    if (is_side_file(entry->d_name)) status = copy_file(to, from, entry->d_name);
  }
  closedir(listing);
  return status;
}
