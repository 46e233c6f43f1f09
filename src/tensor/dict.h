/* Named values. */
#pragma once

#include "tensor/value.h"

typedef struct {
    const char *name;
    sprat_value *value;   /* or NULL, and then */
    const char *unusable; /* says why: "is F8_E4M3, ..." */
} DictEntry;

struct sprat_dict {
    Graph *graph;
    const char *source; /* the file */
    const char *prefix; /* of every name: empty, or ending in a dot */
    LIST(const DictEntry *) entries;
    Table by_name;
    LIST(FunctionMetadata) metadata;
};

sprat_dict *dict_create(Graph *g, const char *source);
void dict_add(sprat_dict *dict, DictEntry entry);

/* Fails with a message that has the file and the whole name. */
sprat_value *dict_find(const sprat_dict *dict, const char *name);

static inline Graph *graph_holding(const sprat_dict *dict) { return dict ? dict->graph : NULL; }
