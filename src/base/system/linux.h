#pragma once

#include <dirent.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ON_MACOS = 0, FUTEX_PRIVATE_WAIT = 128, FUTEX_PRIVATE_WAKE = 129 };

/* Sleeps if the word has that value, until a wake_all or for no reason. */
static inline void sleep_while(_Atomic unsigned *word, unsigned value) {
    syscall(SYS_futex, word, FUTEX_PRIVATE_WAIT, value, NULL, NULL, 0);
}
static inline void wake_all(_Atomic unsigned *word) {
    syscall(SYS_futex, word, FUTEX_PRIVATE_WAKE, INT32_MAX, NULL, NULL, 0);
}

/* Copies some of `size` bytes. The first call shares blocks where it can, but does not go between file systems. */
static inline bool copy_in_kernel(int from, off_t *at, int to, size_t size) {
    return copy_file_range(from, at, to, NULL, size, 0) > 0 || sendfile(to, from, at, size) > 0;
}

/* Unlike readdir it allocates nothing, so a signal handler may call it. Returns the bytes that it filled. */
static inline long read_entries(int folder, struct dirent *entries, size_t size) {
    return syscall(SYS_getdents64, folder, entries, size);
}
