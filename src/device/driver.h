/* Finding a driver's functions at run time. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *name;
    size_t offset; /* of its pointer in the table */
} SymbolSlot;

/* Opens the first library that exists, of a list that ends in NULL. It is never closed: drivers start threads. */
sprat_status driver_open(const char *const *names, const char *what, void **library, sprat_error *err);

/* Fills in the table, and returns the name of a symbol that is missing, or NULL. */
const char *driver_bind(void *library, const SymbolSlot *slots, int count, void *table);
