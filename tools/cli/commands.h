// The commands that main.c dispatches to. Each returns the exit status.
#ifndef TOOLS_CLI_COMMANDS_H
#define TOOLS_CLI_COMMANDS_H

// Each takes its own name as argv[0].
int run_info(int argc, char **argv);
int run_inspect(int argc, char **argv);
int run_convert(int argc, char **argv);
int run_quantize(int argc, char **argv);
int print_version(void);

#endif  // TOOLS_CLI_COMMANDS_H
