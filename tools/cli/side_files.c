#include "tools/cli/side_files.h"

#include <stdlib.h>
#include <string.h>

#include "tools/cli/messages.h"
#include "tools/cli/name_list.h"

static int copy_stream(const output *to, const char *name, FILE *in) {
  FILE *out = output_start_file(to, name);
  if (!out) return EXIT_FAILURE;
  char buffer[1 << 16];
  while (!feof(in) && !ferror(in) && !ferror(out) && !output_interrupted())
    fwrite(buffer, 1, fread(buffer, 1, sizeof buffer, in), out);
  return output_end_file(to, name, out);
}

static int copy_file(const output *to, const char *name) {
  const file_path path = path_in(to->input->folder.text, name);
  FILE *in = fopen(path.text, "rb");
  if (!in) return system_failure(path.text, "open it");
  int status = copy_stream(to, name, in);
  if (status == 0 && ferror(in)) status = failure("%s: cannot read it", path.text);
  fclose(in);
  return status;
}

static int copy(const output *to, const input_file *file, bool as_stored) {
  const file_path target = path_in(to->staging.text, file->name);
  if (file->role == FILE_SUBFOLDER) {
    // OUT itself may be an empty folder inside IN.
    if (file == input_find_file(to->input, to->path.text) || mkdir(target.text, 0777) == 0)
      return 0;
    return system_failure(path_in(to->path.text, file->name).text, "create it");
  }
  const bool wanted = file->role == FILE_SIDE ||
                      (file->role == FILE_CONFIG && !exists(target.text)) ||
                      (file->role == FILE_QUANTIZATION_CONFIG && as_stored);
  return wanted ? copy_file(to, file->name) : 0;
}

int copy_side_files(const output *to, bool as_stored) {
  const input *from = to->input;
  for (int64_t i = 0; from->is_whole && i < from->file_count; ++i)
    TRY(copy(to, &from->files[i], as_stored));
  return output_check_old_configs(to);
}

static void report(const output *to, unsigned roles, const char *why) {
  const input *from = to->input;
  name_list names = {0};
  for (const input_file *file = from->files; file < from->files + from->file_count; ++file) {
    if (roles >> file->role & 1 && (to->is_folder || !strchr(file->name, '/')))
      name_list_add(&names, file->name);
  }
  if (names.count > 0) notice("left out, %s: %s", why, name_list_text(&names));
}

void report_left_out_files(const output *to, bool as_stored) {
  const unsigned copied = 1U << FILE_CONFIG | 1U << FILE_SIDE | 1U << FILE_SUBFOLDER;
  if (!to->input->is_whole) {
    if (to->is_folder && matches(to->input->path, "*.safetensors"))
      report(to, copied, "since IN is one file (name its folder)");
    if (input_is_one_shard(to->input))
      notice("left out, since IN is one shard (name its folder): the rest of the model");
    return;
  }
  if (!to->is_folder) report(to, copied, "since OUT is one file (end it with / for a folder)");
  if (!as_stored || !to->is_folder)
    report(to, 1U << FILE_QUANTIZATION_CONFIG, "as the input's quantization config");
  report(to, 1U << FILE_OTHER_WEIGHTS, "as other copies of the model");
  report(to, 1U << FILE_SPECIAL, "as neither files nor readable folders");
  if (to->is_folder) report(to, 1U << FILE_HIDDEN, "as hidden");
}
