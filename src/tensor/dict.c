#include "tensor/dict.h"

#include "base/text.h"
#include <string.h>

sprat_dict *dict_create(Graph *g, const char *source) {
    return job_copy(g->job, &(sprat_dict){.graph = g, .source = source, .prefix = ""}, sizeof(sprat_dict));
}

void dict_add(sprat_dict *dict, DictEntry entry) {
    Job *job = dict->graph->job;
    const DictEntry *kept = job_copy(job, &entry, sizeof entry);
    *table_slot(job, &dict->by_name, entry.name, strlen(entry.name)) = kept;
    PUSH(job, dict->entries, kept);
}

sprat_value *dict_find(const sprat_dict *dict, const char *name) {
    Job *job = dict->graph->job;
    const char *whole = job_format(job, "%s%s", dict->prefix, name);
    const DictEntry *entry = table_get(&dict->by_name, whole, strlen(whole));
    if (!entry) job_fail(job, SPRAT_INVALID, "'%s' has no tensor '%s'", dict->source, whole);
    if (!entry->value) job_fail(job, SPRAT_UNSUPPORTED, "tensor '%s' of '%s' %s", whole, dict->source, entry->unusable);
    return entry->value;
}

sprat_value *sprat_get(sprat_dict *dict, const char *name) {
    ENTER(graph_holding(dict));
    return dict_find(dict, name_from(g, name));
}

static sprat_dict *scope(const sprat_dict *dict, const char *format, va_list arguments) {
    ENTER_AS("scope", graph_holding(dict));
    Text prefix = {.job = g->job};
    text_append(&prefix, dict->prefix);
    text_vprintf(&prefix, name_from(g, format), arguments);
    text_append(&prefix, ".");
    sprat_dict *inner = dict_create(g, dict->source);
    inner->prefix = text_string(&prefix);
    inner->metadata = dict->metadata;
    for (int i = 0; i < dict->entries.count; i++)
        if (!strncmp(dict->entries.items[i]->name, inner->prefix, prefix.size))
            dict_add(inner, *dict->entries.items[i]);
    return inner;
}

sprat_dict *sprat_scope(sprat_dict *dict, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    sprat_dict *inner = scope(dict, format, arguments);
    va_end(arguments);
    return inner;
}

const char *sprat_dict_name(const sprat_dict *dict, int index) {
    if (!dict || index < 0 || index >= dict->entries.count) return NULL;
    return dict->entries.items[index]->name + strlen(dict->prefix);
}

const char *sprat_dict_metadata_key(const sprat_dict *dict, int index) {
    return dict && index >= 0 && index < dict->metadata.count ? dict->metadata.items[index].key : NULL;
}

const char *sprat_dict_metadata(const sprat_dict *dict, const char *key) {
    for (int i = 0; dict && key && i < dict->metadata.count; i++)
        if (!strcmp(dict->metadata.items[i].key, key)) return dict->metadata.items[i].value;
    return NULL;
}
