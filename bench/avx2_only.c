/* Makes a program see a processor with AVX2 and nothing later, so that every engine picks its AVX2 kernels.
 *
 *     cc -O2 -shared -fPIC bench/avx2_only.c -o build/avx2_only.so
 *     LD_PRELOAD=$PWD/build/avx2_only.so bench/compare.py ...
 *
 * Linux turns this process's `cpuid` into a signal (ARCH_SET_CPUID in arch_prctl(2)), and the handler answers it. That
 * needs `cpuid_fault` among the flags of /proc/cpuinfo. It acts only on `python` and `sprat`, since a compiler
 * that they start has its own use for that signal. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <asm/prctl.h>
#include <cpuid.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer_cpuid(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || memcmp((const void *)registers[REG_RIP], "\x0f\xa2", 2) != 0) {
        signal(number, SIG_DFL);
        return;
    }
    unsigned leaf = (unsigned)registers[REG_RAX], part = (unsigned)registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, part, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && part == 0) b &= bit_BMI | bit_AVX2 | bit_BMI2 | 1U << 9 /* ERMS */, c = d = 0;
    if (leaf == 7 && part > 0) a = b = c = d = 0;
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void hide_extensions(void) {
    const char *name = program_invocation_short_name;
    if (strncmp(name, "python", strlen("python")) != 0 && strcmp(name, "sprat") != 0) return;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0) == 0) return;
    perror("cannot trap cpuid");
    _exit(1);
}
