/* Runs one step of an artifact on inputs of zeros, and describes its outputs.
 *
 *     cc run.c $(pkg-config --cflags --libs sprat-rt) -o run && ./run model.sprat */
#include <sprat/runtime.h>
#include <stdio.h>
#include <string.h>

static sprat_status step(const sprat_model *model, sprat_session *session, sprat_error *err) {
    sprat_tensor tensor;
    for (int i = 0; i < sprat_model_input_count(model); i++) {
        if (sprat_session_input(session, i, SPRAT_HOST, &tensor, err)) return err->status;
        memset(tensor.data, 0, sprat_tensor_bytes(&tensor)); /* your data goes here */
    }
    if (sprat_session_run(session, err)) return err->status;
    for (int i = 0; i < sprat_model_output_count(model); i++) {
        if (sprat_session_output(session, i, &tensor, err)) return err->status;
        size_t bytes = sprat_tensor_bytes(&tensor);
        printf("%s: %zu bytes of %s", sprat_model_output(model, i)->name, bytes, sprat_dtype_name(tensor.dtype));
        if (bytes && tensor.dtype == SPRAT_FLOAT32) printf(", starting with %g", *(float *)tensor.data);
        printf(", from %s\n", sprat_model_device(model));
    }
    return SPRAT_OK;
}

int main(int argc, char **argv) {
    sprat_model *model = NULL;
    sprat_session *session = NULL;
    sprat_error err = {SPRAT_INVALID, "usage: run MODEL.sprat"};
    int failed = argc != 2 || sprat_model_load(argv[1], NULL, &model, &err) ||
                 sprat_session_create(model, NULL, &session, &err) || step(model, session, &err);
    if (failed) fprintf(stderr, "%s\n", err.message);
    sprat_session_free(session);
    sprat_model_free(model);
    return failed;
}
