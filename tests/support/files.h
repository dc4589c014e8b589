// Files for tests. Each test is a process, and gets an empty current folder of its own.
#ifndef TESTS_SUPPORT_FILES_H
#define TESTS_SUPPORT_FILES_H

#include <stddef.h>

// A suite's init and fini.
void test_enter_scratch_folder(void);
void test_remove_scratch_folder(void);

// The folder that the test started in, where its data and programs are.
const char *test_start_folder(void);

void test_write_file(const char *path, const void *data, size_t bytes);
void test_write_text(const char *path, const char *text);

// A safetensors file with this header, and `bytes` of data or, if that is NULL, 0, 1, 2...
void test_write_safetensors(const char *path, const char *header, const void *data, size_t bytes);

// Hidden ones included.
int test_count_files(const char *folder);

#endif  // TESTS_SUPPORT_FILES_H
