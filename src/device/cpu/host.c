#include "device/cpu/host.h"

#include "base/system.h"
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* In each family, a processor that runs one level runs those before it. */
static const char *const x86_levels[] = {"cpu:x86-64", "cpu:x86-64-v3", "cpu:x86-64-v4", "cpu:x86-64-v4+amx"};
static const char *const arm_levels[] = {"cpu:aarch64", "cpu:aarch64+dotprod", "cpu:aarch64+i8mm"};

static int position(const char *const *levels, int count, const char *target) {
    for (int i = 0; i < count; i++)
        if (!strcmp(levels[i], target)) return i + 1;
    return 0;
}

#if defined(__x86_64__)
#include <cpuid.h>
#include <stdatomic.h>
#define host_levels x86_levels

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* Linux wants to be asked before a process uses the matrix registers, and may refuse. */
static bool gets_amx(unsigned saved) {
    enum { AMX_BF16_TILE_INT8 = 1 << 22 | 1 << 24 | 1 << 25, AVX512_BF16 = 1 << 5 };
    enum { REQUEST_PERMISSION = 0x1023, TILE_SHAPES = 17, TILE_DATA = 18 };
    unsigned a, b, c, d, later;
    __cpuid_count(7, 1, later, b, c, d);
    __cpuid_count(7, 0, a, b, c, d);
    return has_all(d, AMX_BF16_TILE_INT8) && has_all(later, AVX512_BF16) &&
           has_all(saved, 1 << TILE_SHAPES | 1 << TILE_DATA) && !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
}

static int detect_levels(void) {
    unsigned a, b, c, d, basic, extended, structured, saved;
    if (!__get_cpuid(1, &a, &b, &basic, &d) || !__get_cpuid(0x80000001, &a, &b, &extended, &d) ||
        !__get_cpuid_count(7, 0, &a, &structured, &c, &d) || !(basic & bit_OSXSAVE))
        return 1;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0)); /* the registers that the system preserves */
    if (!has_all(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B | bit_AVX |
                            bit_FMA | bit_F16C | bit_MOVBE) ||
        !has_all(structured, bit_AVX2 | bit_BMI | bit_BMI2) || !has_all(extended, bit_LZCNT) || !has_all(saved, 0x06))
        return 1;
    bool avx512 = has_all(structured, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL);
    return !avx512 || !has_all(saved, 0xe6) ? 2 : gets_amx(saved) ? 4 : 3;
}

/* Remembered, since a virtual machine traps on each cpuid. */
static int supported_levels(void) {
    static atomic_int levels;
    if (!levels) levels = detect_levels();
    return levels;
}

void host_name(char *name, size_t size) {
    unsigned words[13] = {0};
    for (unsigned i = 0, *w = words; i < 3; i++, w += 4) __get_cpuid(0x80000002 + i, w, w + 1, w + 2, w + 3);
    const char *brand = (const char *)words + strspn((const char *)words, " ");
    int length = (int)strlen(brand);
    while (length && brand[length - 1] == ' ') length--;
    snprintf(name, size, "%.*s", length, brand);
}
#else
#define host_levels arm_levels

static int supported_levels(void) {
    enum { HAS_I8MM = 1 << 13 }; /* HWCAP2_I8MM, which older headers lack */
    const unsigned long dotprod = HWCAP_ASIMDDP | HWCAP_ASIMDHP;
    return (getauxval(AT_HWCAP) & dotprod) != dotprod ? 1 : getauxval(AT_HWCAP2) & HAS_I8MM ? 3 : 2;
}

void host_name(char *name, size_t size) { snprintf(name, size, "AArch64 processor"); }
#endif

const char *host_target(void) { return host_levels[supported_levels() - 1]; }
int host_rank(const char *target) {
    int level = position(host_levels, COUNT(host_levels), target);
    return level <= supported_levels() ? level : 0;
}

bool is_cpu_target(const char *target) {
    return position(x86_levels, COUNT(x86_levels), target) || position(arm_levels, COUNT(arm_levels), target);
}

/* The number in a field of a small file, or 0 if there is none ("max"). */
static long long read_number(const char *folder, const char *name, int field) {
    char path[PATH_MAX + 32], line[64], *at = line;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    long long number = 0;
    if (fgets(line, sizeof line, file))
        for (int i = 0; i <= field; i++) number = strtoll(at, &at, 10);
    fclose(file);
    return number;
}

static int folder_cores(const char *folder, bool unified) {
    long long quota = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    long long period = quota > 0 ? read_number(folder, unified ? "cpu.max" : "cpu.cfs_period_us", unified) : 0;
    return period > 0 ? (int)clamp64(quota / period, 1, INT_MAX) : 0; /* a part of a core would be throttled */
}

static bool lists_cpu(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));)
        if (!strcmp(name, "cpu")) return true;
    return false;
}

int cgroup_cores(const char *membership_file, const char *mount) {
    FILE *file = fopen(membership_file, "re");
    if (!file) return 0;
    int tightest = 0;
    char line[PATH_MAX / 2], folder[PATH_MAX];
    while (fgets(line, sizeof line, file)) { /* "0::/path", or "4:cpu,cpuacct:/path" in version 1 */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
        if (!path) continue;
        bool unified = !*controllers;
        if (!unified && !lists_cpu(controllers)) continue;
        for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
            *end = 0;
            snprintf(folder, sizeof folder, "%s%s%s", mount, unified ? "" : "/cpu", path);
            int cores = folder_cores(folder, unified);
            if (cores && (!tightest || cores < tightest)) tightest = cores;
        }
    }
    fclose(file);
    return tightest;
}

int host_allowed_cores(void) {
    cpu_set_t mask;
    return sched_getaffinity(0, sizeof mask, &mask) ? (int)max64(sysconf(_SC_NPROCESSORS_ONLN), 1) : CPU_COUNT(&mask);
}

int host_usable_cores(void) {
    int allowed = host_allowed_cores(), paid = cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup");
    return paid && paid < allowed ? paid : allowed;
}
