/* Loading a shared object from memory. */
#pragma once

#include "artifact/plan.h"
#include "base/error.h"

/* *library is a handle for dlsym and dlclose. */
sprat_status library_load(Bytes object, void **library, sprat_error *err);
/* Whether it starts as a Mach-O file does, or else as an ELF one. */
bool is_library_for(bool macos, Bytes object);

void library_unload(void *library);
