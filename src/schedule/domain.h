/* What views and reductions do with their operand's elements. */
#pragma once

#include "schedule/schedule.h"

Domain domain_of_reduce(const Node *reduce);
bool domain_equal(Domain a, Domain b);

/* Whether a view only repeats its source along some axes, and if so, the domain whose rows the source has. */
bool view_repeats_rows(const Node *view, Domain *domain);

bool view_shows_any_twice(const Node *view);

/* The one tensor of its own size that a float sum or product reads, as in x - mean or x * x; or NULL. */
const Node *scaled_source(const Node *node);
