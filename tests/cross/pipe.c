/* Runs one step of an artifact from raw inputs on stdin to raw outputs on stdout, for tests under an emulator. */
#include <sprat/runtime.h>
#include <stdio.h>

int main(int argc, char **argv) {
    sprat_model *model = NULL;
    sprat_session *session = NULL;
    sprat_tensor tensor;
    sprat_error err = {SPRAT_IO, "usage: pipe MODEL.sprat < INPUTS > OUTPUTS"};
    int failed =
        argc != 2 || sprat_model_load(argv[1], NULL, &model, &err) || sprat_session_create(model, NULL, &session, &err);
    for (int i = 0; !failed && i < sprat_model_input_count(model); i++)
        failed = sprat_session_input(session, i, SPRAT_HOST, &tensor, &err) ||
                 !fread(tensor.data, sprat_tensor_bytes(&tensor), 1, stdin);
    failed = failed || sprat_session_run(session, &err);
    for (int i = 0; !failed && i < sprat_model_output_count(model); i++)
        failed = sprat_session_output(session, i, &tensor, &err) ||
                 !fwrite(tensor.data, sprat_tensor_bytes(&tensor), 1, stdout);
    if (failed) fprintf(stderr, "%s\n", err.message);
    sprat_session_free(session);
    sprat_model_free(model);
    return failed;
}
