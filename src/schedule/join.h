/* Whether a node may be computed in the kernel that reads it, and what then follows for its sources. */
#pragma once

#include "schedule/domain.h"
#include "schedule/order.h"

enum {
    MOST_MEMBERS = 300,        /* keeps kernels quick to compile, and lowering's recursion shallow */
    SMALL_INPUT_ELEMENTS = 512 /* reading these from afar in every block is quicker than one more launch */
};

typedef struct {
    int readers;
    const Node *newest; /* the last contraction, reduction or line operation that this depends on */
    int scalings;       /* how many, one after another, lead to this; see scaled_source */
    bool follows;       /* only elementwise work and dense views lie between `newest` and this */

    const Access *access;
    bool shared; /* read in more than one way */
    bool reread; /* some element is read many times */
    bool must_store;
    bool is_read_in_pieces; /* so an input may be shorter than its shape, and cannot be copied whole */
    int free_depth;         /* how many shared nodes are recomputed above this one */
} Facts;

typedef struct {
    Schedule *schedule;
    Job *job;
    const Traits *traits;
    Facts *facts;
    Table accesses;
    const Home *report;
    Order order;
    int statement; /* that the nodes being placed come just before */
} Fuser;

static inline Facts *facts_of(const Fuser *f, const Node *node) { return &f->facts[node->id]; }

/* For each node in turn, from the inputs on. */
void gather_facts(Fuser *f, const Node *node);

const Access *new_access(Fuser *f, Group *group, Reach reach);
void note_use(Fuser *f, const Node *node, const Access *access);
bool steps_by_one(const Node *view, int axis);

/* Work that is no dearer than reading a stored copy, so any number of kernels may repeat it. */
bool is_free_to_repeat(const Node *node);

/* Work must not move into a loop that it was kept out of. */
bool runs_with(const Fuser *f, const Group *group);

bool joins_group(const Fuser *f, const Node *node, const Access *access);
void join_group(Fuser *f, const Node *node, const Access *access);
