#include "ops/recurrence.h"

#include "ops/shaping.h"

Bundle ops_recur(Graph *g, Bundle lines, Bundle *carried, Trip *trip, void *context) {
    int64_t length = lines.of[0]->shape.dims[1];
    NodeList results[COUNT(lines.of)] = {0};
    /* With no steps, one on zeros tells the results' shapes. */
    Bundle discarded = *carried, stacked = {0};
    for (int64_t t = 0; t < max64(length, 1); t++) {
        Bundle slices = {0};
        for (int i = 0; i < COUNT(lines.of); i++)
            if (lines.of[i])
                slices.of[i] = ops_at(g, length ? lines.of[i] : ops_pad_axis(g, lines.of[i], 1, 0, 1, NULL), 1, t);
        Bundle given = trip(context, slices, length ? carried : &discarded);
        for (int i = 0; i < COUNT(given.of); i++)
            if (given.of[i]) PUSH(g->job, results[i], given.of[i]);
    }
    for (int i = 0; i < COUNT(results); i++)
        if (results[i].count)
            stacked.of[i] = node_slice(g, ops_stack(g, results[i].items, results[i].count, 1), 1, 0, length, 1);
    return stacked;
}
