/* Modules, and memory that shows a stray access. */
#include "emulator/emulator.h"

#include "base/common.h"
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { GUARD = 64 << 10, ALIGNMENT = 16 };

void *emulator_load(const void *image) {
    const Elf64_Ehdr *header = image;
    if (strncmp(image, ELFMAG, SELFMAG) != 0 || header->e_machine == EM_CUDA || header->e_machine == EM_AMDGPU)
        return NULL;
    char path[] = P_tmpdir "/sprat-emulated-XXXXXX";
    size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
    int file = mkstemp(path);
    if (file < 0) return NULL;
    void *module = write(file, image, size) == (ssize_t)size ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!module) fprintf(stderr, "emulator: %s\n", dlerror());
    close(file);
    unlink(path);
    return module;
}

void emulator_unload(void *module) { dlclose(module); }

const EmulatedKernel *emulator_find(void *module, const char *name) {
    char symbol[256];
    snprintf(symbol, sizeof symbol, "emulated_%s", name);
    return dlsym(module, symbol);
}

void *emulator_reserve(size_t size) {
    char *pages = mmap(NULL, size + 2UL * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED || mprotect(pages + GUARD, size, PROT_READ | PROT_WRITE) ? NULL : pages + GUARD;
}

typedef struct {
    char *pages;
    size_t size;
} Mapping; /* just before the memory */

void *emulator_allocate(size_t size) {
    size = (size_t)round_up((int64_t)size, ALIGNMENT);
    Mapping mapping = {.size = (size_t)round_up((int64_t)(size + sizeof mapping), GUARD)};
    if (!(mapping.pages = emulator_reserve(mapping.size))) return NULL;
    char *memory = mapping.pages + mapping.size - size;
    ((Mapping *)memory)[-1] = mapping;
    return memset(memory, 0xff, size);
}

void emulator_free(void *memory) {
    Mapping mapping = ((Mapping *)memory)[-1];
    munmap(mapping.pages - GUARD, mapping.size + 2UL * GUARD);
}
