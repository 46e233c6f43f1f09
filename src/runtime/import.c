/* The caller's memory as a session's device memory. */
#include "runtime/session.h"

#include <stdlib.h>

static sprat_status import(sprat_session *s, Foreign foreign, void **data, sprat_error *err) {
    if (!s) return no_session(err);
    if (!data) return error_set(err, SPRAT_INVALID, "the place for the result is NULL");
    *data = NULL;
    if ((!foreign.address && foreign.descriptor < 0) || !foreign.size || foreign.size > PTRDIFF_MAX / 2)
        return error_set(err, SPRAT_INVALID, "there is no memory there to import");
    if (s->ops->runs_on_host && s->ops->kind != DEVICE_PIPELINE && foreign.address) {
        *data = foreign.address;
        return SPRAT_OK;
    }
    if (!s->ops->import) return error_set(err, SPRAT_UNSUPPORTED, "%s cannot import it", s->model->device->facts.name);
    DeviceBuffer *longer = realloc(s->imports, (s->import_count + 1) * sizeof *longer);
    if (!longer) return out_of_memory(err);
    s->imports = longer;
    DeviceBuffer *buffer = &s->imports[s->import_count];
    *buffer = (DeviceBuffer){0};
    sprat_status status = s->ops->import(s->queue, foreign, buffer, err);
    if (status) session_release(s, buffer);
    s->import_count += !status;
    *data = buffer->device;
    return status;
}

sprat_status sprat_session_import_host(sprat_session *s, void *address, size_t size, void **data, sprat_error *err) {
    return import(s, (Foreign){address, -1, 0, size}, data, err);
}

sprat_status sprat_session_import_dma_buf(sprat_session *s, int descriptor, uint64_t offset, size_t size, void **data,
                                          sprat_error *err) {
    return import(s, (Foreign){NULL, descriptor, offset, size}, data, err);
}
