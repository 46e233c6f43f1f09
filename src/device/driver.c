#include "device/driver.h"

#include <dlfcn.h>
#include <string.h>

sprat_status driver_open(const char *const *names, const char *what, void **library, sprat_error *err) {
    for (const char *const *name = names; *name; name++) {
        if ((*library = dlopen(*name, RTLD_NOW | RTLD_LOCAL))) return SPRAT_OK;
        const char *reason = dlerror();
        if (name == names) error_set(err, SPRAT_UNAVAILABLE, "no %s driver: %s", what, reason);
    }
    return SPRAT_UNAVAILABLE;
}

const char *driver_bind(void *library, const SymbolSlot *slots, int count, void *table) {
    const char *missing = NULL;
    for (int i = 0; i < count; i++) {
        void *address = dlsym(library, slots[i].name);
        memcpy((char *)table + slots[i].offset, &address, sizeof address);
        if (!address && !missing) missing = slots[i].name;
    }
    return missing;
}
