#include "device/cpu/library.h"

#include "base/file.h"
#include "base/fork.h"
#include "base/system.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

bool is_library_for(bool macos, Bytes object) {
    return object.size > 4 && !memcmp(object.data, macos ? "\xcf\xfa\xed\xfe" : "\177ELF", 4);
}

/* dlopen hands back whichever object it has already loaded under the same path, and descriptors' numbers are used
 * again. So the path spells the file's inode, which is unique while it is mapped, in steps that lead nowhere. */
static void *open_uniquely(int descriptor, const char *folder, const char *name) {
    struct stat info;
    if (fstat(descriptor, &info)) return NULL;
    char steps[2 * 64 + 1] = "", *end = steps, path[PATH_MAX + sizeof steps + 32];
    for (uint64_t bits = info.st_ino; bits; bits >>= 1) end = stpcpy(end, bits & 1 ? "./" : "/");
    snprintf(path, sizeof path, "%s/%s%s", folder, steps, name);
    fork_delay_begin(); /* a child cannot load anything if the loader was at work */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    fork_delay_end();
    return library;
}

static void *load_anonymously(Bytes object) {
    char process[24] = "", folder[48], name[16];
    if (readlink("/proc/self", process, sizeof process - 1) < 0) return NULL; /* to a debugger, "self" is itself */
    int descriptor = memfd_create("sprat-kernels", MFD_CLOEXEC);
    if (descriptor < 0) return NULL;
    snprintf(folder, sizeof folder, "/proc/%s/fd", process);
    snprintf(name, sizeof name, "%d", descriptor);
    void *library = write_fully(descriptor, object.data, object.size) ? open_uniquely(descriptor, folder, name) : NULL;
    close(descriptor);
    return library;
}

/* For systems that have no /proc, or that forbid running code from a memfd. */
static void *load_through_file(Bytes object) {
    const char *folder = secure_getenv("TMPDIR");
    if (!folder || !*folder) folder = "/tmp";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sprat-XXXXXX", folder);
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor < 0) return NULL;
    bool written = write_fully(descriptor, object.data, object.size);
    void *library = written ? open_uniquely(descriptor, folder, strrchr(path, '/') + 1) : NULL;
    unlink(path);
    close(descriptor);
    return library;
}

sprat_status library_load(Bytes object, void **library, sprat_error *err) {
    if (is_library_for(!ON_MACOS, object))
        return error_set(err, SPRAT_UNAVAILABLE, "the CPU kernels were compiled for %s", ON_MACOS ? "Linux" : "macOS");
    dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL); /* kernels name no library; musl answers to this name too */
    dlerror();
    if ((*library = load_anonymously(object)) || (*library = load_through_file(object))) return SPRAT_OK;
    const char *reason = dlerror();
    if (!reason) return error_set(err, SPRAT_IO, "cannot load the CPU kernels: %s", strerror(errno));
    const char *after_path = strstr(reason, ": ");
    return error_set(err, SPRAT_DEVICE_FAILED, "cannot load the CPU kernels: %s", after_path ? after_path + 2 : reason);
}

void library_unload(void *library) {
    fork_delay_begin();
    dlclose(library);
    fork_delay_end();
}
