/* Linux's names, for macOS on Arm. What has no counterpart fails, as it may on Linux, where callers do without it. */
#pragma once

#include <crt_externs.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysctl.h>
#include <time.h>
#include <unistd.h>

enum { ON_MACOS = 1 };

static inline int not_on_macos(void) { return errno = ENOSYS, -1; }

/* ---- The process ---- */

#define environ (*_NSGetEnviron())
#define strchrnul end_or_first /* macOS 15.4 has its own */
#define mempcpy(to, from, size) copy_and_advance(to, from, size)

static inline void *copy_and_advance(void *to, const void *from, size_t size) {
    return (char *)memcpy(to, from, size) + size;
}
static inline char *secure_getenv(const char *name) { return issetugid() ? NULL : getenv(name); }
static inline char *end_or_first(const char *text, int c) { return (char *)text + strcspn(text, (char[]){(char)c, 0}); }

static inline void *memrchr(const void *bytes, int c, size_t size) {
    while (size--)
        if (((const unsigned char *)bytes)[size] == (unsigned char)c) return (char *)bytes + size;
    return NULL;
}

enum { AT_SECURE, AT_EXECFN, AT_HWCAP, AT_HWCAP2 };
enum { HWCAP_ASIMDHP = 1 << 10, HWCAP_ASIMDDP = 1 << 20, HWCAP2_I8MM = 1 << 13 };

static inline unsigned long getauxval(unsigned long type) {
    int has_i8mm = 0;
    if (type == AT_HWCAP2) sysctlbyname("hw.optional.arm.FEAT_I8MM", &has_i8mm, &(size_t){sizeof has_i8mm}, NULL, 0);
    if (type == AT_HWCAP) return HWCAP_ASIMDHP | HWCAP_ASIMDDP; /* every Mac has these */
    return type == AT_SECURE ? (unsigned long)issetugid() : has_i8mm ? HWCAP2_I8MM : 0;
}

/* Only until a time. */
#define TIMER_ABSTIME 1
static inline int clock_nanosleep(clockid_t clock, int flags, const struct timespec *until, struct timespec *rest) {
    int64_t left = until->tv_sec * 1000000000LL + until->tv_nsec - (int64_t)clock_gettime_nsec_np(clock);
    if (flags != TIMER_ABSTIME) return EINVAL;
    return left > 0 && nanosleep(&(struct timespec){left / 1000000000, left % 1000000000}, rest) ? errno : 0;
}

/* ---- Threads, which cannot be pinned ---- */

#define CPU_SETSIZE 64
typedef struct {
    uint64_t bits;
} cpu_set_t;
#define CPU_ZERO(set) ((set)->bits = 0)
#define CPU_SET(cpu, set) ((set)->bits |= 1ULL << (cpu))
#define CPU_CLR(cpu, set) ((set)->bits &= ~(1ULL << (cpu)))
#define CPU_ISSET(cpu, set) ((set)->bits >> (cpu)&1)
#define CPU_COUNT(set) __builtin_popcountll((set)->bits)

#define sched_getcpu() not_on_macos()
#define sched_getaffinity(process, size, set) (CPU_ZERO(set), not_on_macos())
#define sched_setaffinity(process, size, set) ((void)(set), not_on_macos())
#define pthread_setaffinity_np(thread, size, set) ((void)(set), ENOTSUP)
#define pthread_setname_np(thread, name) ((void)0) /* a thread can name only itself */

/* The system's C++ library waits with these too. */
enum { ULOCK_COMPARE_AND_WAIT = 1, ULOCK_WAKE_ALL = 0x100 };
int __ulock_wait(uint32_t operation, void *address, uint64_t value, uint32_t microseconds);
int __ulock_wake(uint32_t operation, void *address, uint64_t value);

static inline void sleep_while(_Atomic unsigned *word, unsigned value) {
    __ulock_wait(ULOCK_COMPARE_AND_WAIT, word, value, 0);
}
static inline void wake_all(_Atomic unsigned *word) { __ulock_wake(ULOCK_COMPARE_AND_WAIT | ULOCK_WAKE_ALL, word, 0); }

/* ---- Memory and files ---- */

#define MADV_HUGEPAGE MADV_NORMAL
#define MADV_NOHUGEPAGE MADV_NORMAL
#define MAP_POPULATE 0
#define O_TMPFILE O_DIRECTORY /* and a folder cannot be opened for writing */
#define st_mtim st_mtimespec

#define memfd_create(name, flags) not_on_macos()
#define copy_in_kernel(from, at, to, size) ((void)(size), false)
#define fdatasync(file) (fcntl(file, F_FULLFSYNC) && fsync(file))

/* Only for names that differ in one number. */
static inline int versionsort(const struct dirent **a, const struct dirent **b) {
    return (*a)->d_namlen != (*b)->d_namlen ? (*a)->d_namlen - (*b)->d_namlen : alphasort(a, b);
}

ssize_t __getdirentries64(int folder, void *entries, size_t size, off_t *position);

static inline long read_entries(int folder, struct dirent *entries, size_t size) {
    return __getdirentries64(folder, entries, size, &(off_t){0});
}
