/* A user's kernel as a value of a graph. */
#include "custom/custom.h"

#include "graph/custom.h"
#include "runtime/request.h"
#include "tensor/value.h"
#include <string.h>

static CustomVersion version_from(Graph *g, const sprat_source *given) {
    const DeviceOps *ops = given->device ? back_end_named(given->device, strlen(given->device)) : NULL;
    if (!ops)
        job_fail(g->job, SPRAT_INVALID,
                 "a version's device must be \"cpu\", \"cuda\", \"hip\", \"metal\", \"vulkan\" or \"opencl\"");
    REQUIRE(g, given->source && is_identifier(given->entry),
            "the %s version has no source, or its entry is no identifier", ops->name);
    sprat_geometry geometry = given->geometry;
    sprat_error err;
    if (geometry_settle(&geometry, ops->kind, &err) != SPRAT_OK) job_raise(g->job, &err);
    CustomVersion version = {ops->name, name_from(g, given->source), name_from(g, given->entry),
                             .local_bytes = geometry.local_bytes};
    memcpy(version.grid, geometry.grid, sizeof version.grid);
    memcpy(version.block, geometry.block, sizeof version.block);
    return version;
}

sprat_value *sprat_custom(sprat_graph *graph, const sprat_source *versions, int version_count,
                          sprat_value *const *operands, int operand_count, sprat_dtype dtype, sprat_ints shape) {
    ENTER(graph_in(graph));
    if (!versions || version_count < 1) job_fail(g->job, SPRAT_INVALID, "the kernel has no version");
    CustomKernel *kernel = NEW(g->job, CustomKernel, 1);
    for (int i = 0; i < version_count; i++) PUSH(g->job, *kernel, version_from(g, &versions[i]));
    g->origin = kernel->items[0].entry;
    return value_wrap(g, node_custom(g, kernel, nodes_of(g, operands, operand_count), operand_count,
                                     dtype_from(g, dtype), shape_of_ints(g, shape)));
}
