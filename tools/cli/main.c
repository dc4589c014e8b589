#include <limits.h>
#include <nibkern/io/safetensors.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/commands.h"
#include "tools/cli/messages.h"

static const char usage[] =
    "Usage: nibkern COMMAND\n"
    "\n"
    "  info              Show the version, the devices and the compiled architectures\n"
    "  inspect FILE      List a checkpoint's tensors and metadata\n"
    "    --as-stored             List a quantized weight's codes and scales apart\n"
    "  convert IN OUT    Write the floating and quantized tensors as TYPE. OUT is one file, as\n"
    "                    in out.safetensors, or a folder with the config and tokenizer, as in "
    "out/\n"
    "    --to TYPE               The type to convert to (required)\n"
    "    --overflow saturate|nonfinite\n"
    "                            Allow values too large for TYPE, and say what they become\n"
    "    --as-stored             Convert each stored tensor, and apply no scales\n"
    "  quantize IN OUT   Quantize a model folder into a new one, in the compressed-tensors layout\n"
    "    --scheme SCHEME         int4, int8, fp8 or fp8-dynamic (required)\n"
    "    --group-size N|row      Weights that share a scale. By default 32 for int4, else a row\n"
    "    --symmetric             int4 with no zero points, by default in groups of the largest\n"
    "                            of 128, 64 and 32 that fits\n"
    "    --keep TEXT             Copy the tensors with TEXT in their names (repeatable)\n"
    "    --unstack               Quantize stacked experts even if transformers cannot load them\n"
    "\n"
    "convert and quantize also take:\n"
    "    --force                 Replace what is at OUT, unless it belongs to the input\n"
    "    --lossy                 Allow a result that overflows or wipes out values\n"
    "    --shard-size SIZE       The most tensor data in one file of a folder (default: 5GB)\n"
    "    --device cpu|cuda       Where to compute (default: cpu)\n"
    "\n"
    "inspect and convert take a .safetensors file, a sharded model's index, a folder with either,\n"
    "a quantized model's folder, or a GGUF file.\n"
    "TYPE is one of:";

static void print_usage(FILE *stream) {
  fputs(usage, stream);
  int listed = 0;
  for (nbk_dtype dtype = 1; dtype < NBK_DTYPE_END; ++dtype) {
    if (!nbk_safetensors_type(dtype)) continue;
    fprintf(stream, "%s %s", listed++ % 10 == 0 ? "\n " : "", nbk_dtype_name(dtype));
  }
  fputc('\n', stream);
}

static bool wants_help(int argc, char **argv) {
  for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; ++i) {
    if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) return true;
  }
  return strcmp(argv[1], "help") == 0;
}

static int run(int argc, char **argv) {
  if (argc < 2) {
    print_usage(stderr);
    return EXIT_USAGE;
  }
  if (wants_help(argc, argv)) {
    print_usage(stdout);
    return EXIT_SUCCESS;
  }
  const char *command = argv[1];
  if (strcmp(command, "--version") == 0) return print_version();
  if (strcmp(command, "info") == 0) return run_info(argc - 1, argv + 1);
  if (strcmp(command, "inspect") == 0) return run_inspect(argc - 1, argv + 1);
  if (strcmp(command, "convert") == 0) return run_convert(argc - 1, argv + 1);
  if (strcmp(command, "quantize") == 0) return run_quantize(argc - 1, argv + 1);
  return usage_error("there is no command \"%s\"", command);
}

// `bazel run` starts a program in its runfiles, where relative paths are not what the user meant.
static const char *folder_of_bazel_user(void) {
  char current[PATH_MAX];
  const bool in_runfiles = getcwd(current, sizeof current) && strstr(current, "/nibkern.runfiles");
  return in_runfiles ? getenv("BUILD_WORKING_DIRECTORY") : NULL;
}

int main(int argc, char **argv) {
  const char *folder = folder_of_bazel_user();
  if (folder && chdir(folder) != 0) return failure("cannot enter %s", folder);
  // A file size limit then fails the write, with a message, instead of killing the process.
  signal(SIGXFSZ, SIG_IGN);
  const int status = run(argc, argv);
  return fflush(stdout) == 0 && !ferror(stdout) ? status
                                                : failure("cannot write to standard output");
}
