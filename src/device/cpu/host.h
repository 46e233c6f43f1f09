/* What this processor and its operating system allow. */
#pragma once

#include "base/clock.h"
#include "base/common.h"

/* The best target that runs here, such as "cpu:x86-64-v3". */
const char *host_target(void);

/* 0 for a target that cannot run here; otherwise, more for a better one. */
int host_rank(const char *target);

/* Whether sprat knows of such a target, on any machine. */
bool is_cpu_target(const char *target);

void host_name(char *name, size_t size);

/* The cores in the affinity mask, and those of them that the cgroup's quota pays for. */
int host_allowed_cores(void);
int host_usable_cores(void);

/* Whole cores in the tightest quota on the way from a process's cgroup to the root, or 0 if there is none.
 * The arguments are "/proc/self/cgroup" and "/sys/fs/cgroup". */
int cgroup_cores(const char *membership_file, const char *mount);

/* Kernels run with denormals flushed, ties to even and no traps. This returns the mode that it replaced. */
#if defined(__x86_64__)
static inline uint64_t float_mode_swap(uint64_t mode) {
    uint32_t old, new = (uint32_t)mode;
    __asm__ volatile("stmxcsr %0; ldmxcsr %1" : "=m"(old) : "m"(new) : "memory");
    return old;
}
static inline void spin_pause(void) { __builtin_ia32_pause(); }
enum { KERNEL_FLOAT_MODE = 0x9fc0 };
#elif defined(__aarch64__)
static inline uint64_t float_mode_swap(uint64_t mode) {
    uint64_t old;
    __asm__ volatile("mrs %0, fpcr\nmsr fpcr, %1" : "=&r"(old) : "r"(mode) : "memory");
    return old;
}
static inline void spin_pause(void) { __asm__ volatile("isb"); }
enum { KERNEL_FLOAT_MODE = 1 << 24 };
#else
#error "sprat runs on x86-64 and AArch64"
#endif
