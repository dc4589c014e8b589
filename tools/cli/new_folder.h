// A folder that takes its path only once it is whole. Until then it is a hidden one beside it.
//
// Functions that return an int give 0, or the exit status after printing what is wrong.
#ifndef TOOLS_CLI_NEW_FOLDER_H
#define TOOLS_CLI_NEW_FOLDER_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

// With room for a name after the longest path, so that the system refuses what is too long.
typedef struct file_path {
  char text[PATH_MAX + NAME_MAX + 2];
} file_path;

file_path path_in(const char *folder, const char *name);

typedef struct new_folder {
  file_path path;
  file_path draft;  // Empty if there is none.
} new_folder;

// Refuses a path that holds anything but an empty folder. Close it whether or not this succeeds.
int new_folder_open(new_folder *self, const char *path);

// While a folder is open, a signal to end the program waits for new_folder_close. Long work asks.
bool new_folder_interrupted(void);

// Starts a file in the draft. Gives NULL after printing what is wrong.
FILE *new_folder_start_file(const new_folder *self, const char *name);

// Flushes the file to disk, and closes it.
int new_folder_end_file(const new_folder *self, const char *name, FILE *stream);

int new_folder_publish(new_folder *self);

// Removes a draft that was not published.
void new_folder_close(new_folder *self);

#endif  // TOOLS_CLI_NEW_FOLDER_H
