#include "profile/profile.h"

#include <stdlib.h>
#include <string.h>

enum { LEVELS = 2 };

/* A tree is an object of its modules by name. Its own time is under "/", which no name can be. */
static void add_time(json_t *tree, const char *node, double time) {
    char *path = or_exit(strdup(node)), *rest = path;
    for (const char *name; (name = strsep(&rest, "/")), rest;) {
        if (!*name) continue;
        if (!json_object_get(tree, name)) json_object_set_new(tree, name, json_object());
        tree = json_object_get(tree, name);
        json_object_set_new(tree, "/", json_real(number_in(tree, "/") + time));
    }
    free(path);
}

static void list_modules(json_t *tree, int depth, json_t *list) {
    const char *name;
    json_t *module;
    json_object_foreach (tree, name, module) {
        if (!json_is_object(module)) continue;
        json_array_append_new(
            list, json_pack("{ss si sO}", "name", name, "depth", depth, "time_us", json_object_get(module, "/")));
        if (depth + 1 < LEVELS) list_modules(module, depth + 1, list);
    }
}

json_t *modules_of(const json_t *kernels) {
    json_t *root = json_object(), *list = json_array(), *top = root;
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i), *nodes = json_object_get(kernel, "nodes");
        double share = number_in(kernel, "time_us") / (double)json_array_size(nodes);
        for (size_t j = 0; j < json_array_size(nodes); j++)
            add_time(root, json_string_value(json_array_get(nodes, j)), share);
    }
    while (json_object_size(top) == 1) { /* a wrapper around the whole model says nothing */
        top = json_object_iter_value(json_object_iter(top));
        json_object_del(top, "/");
    }
    list_modules(top, 0, list);
    json_decref(root);
    return list;
}
