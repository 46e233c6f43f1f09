#include "device/metal/api.h"

#include "device/driver.h"
#include <dlfcn.h>
#include <pthread.h>

Objc objc;
static bool is_here;

static void bind_runtime(void) {
#define SLOT(Result, name, parameters) {#name, offsetof(Objc, name)},
#define REGISTER(Result, name, selector, ...) objc.name = objc.sel_registerName(selector);
    static const SymbolSlot slots[] = {OBJC_FUNCTIONS(SLOT)};
    void *metal = dlopen("/System/Library/Frameworks/Metal.framework/Metal", RTLD_NOW | RTLD_LOCAL);
    if (driver_bind(metal ? metal : RTLD_DEFAULT, slots, COUNT(slots), &objc)) return; /* tests preload theirs */
    METAL_METHODS(REGISTER)
    is_here = true;
}

sprat_status metal_start(sprat_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, bind_runtime);
    return is_here ? SPRAT_OK : error_set(err, SPRAT_UNAVAILABLE, "no Metal driver: only macOS has one");
}

sprat_status metal_fail(Id failure, const char *what, sprat_error *err) {
    Id reason = failure ? SEND(failure, description) : NULL;
    return error_set(err, SPRAT_DEVICE_FAILED, "%s%s%s", what, reason ? ": " : "",
                     reason ? SEND(reason, characters) : "");
}
