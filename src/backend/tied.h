/* Tied embeddings are gathered from, and multiplied by. A target lays a product's weights out as it likes, so the
 * gather is taught to read that layout, and the table is stored once. */
#pragma once

#include "backend/program.h"

/* The launches that the target would make for one group alone. */
typedef const Program *Rehearsal(const Program *p, const Group *group);

/* Fills the schedule's `tied_tables`, before its groups are lowered. */
void tie_tables(const Program *p, Rehearsal *rehearse);
