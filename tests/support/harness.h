/* cmocka, and tests whose body runs inside a job. */
#pragma once

#include "graph/graph.h"
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Runs body with a new graph, and returns how its job ended. */
sprat_status with_graph(void (*body)(Graph *g), sprat_error *err);

/* Defines a cmocka test whose body has `Graph *g`, and fails if the job does. */
#define GRAPH_TEST(name)                                                \
    static void name##_body(Graph *g);                                  \
    static void name(void **state) {                                    \
        (void)state;                                                    \
        sprat_error why;                                                \
        if (with_graph(name##_body, &why)) fail_msg("%s", why.message); \
    }                                                                   \
    static void name##_body(Graph *g)
