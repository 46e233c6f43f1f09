/* Goes on training from the artifact that digits.py wrote, with libsprat-rt alone. The weights and the optimiser are
 * the session's state, so each step learns from the batch that it is given.
 *
 *     example-train step.sprat mirrored.bin */
#include <sprat/runtime.h>
#include <stdbool.h>
#include <stdio.h>

enum { EPOCHS = 5, PIXELS = 64 };

/* Straight into the session's own buffers. Returns whether the file had a whole batch left. */
static bool read_batch(FILE *file, sprat_tensor pixels, sprat_tensor labels) {
    for (int64_t i = 0; i < labels.dims[0]; i++)
        if (!fread((char *)pixels.data + i * PIXELS, PIXELS, 1, file) || !fread((char *)labels.data + i, 1, 1, file))
            return false;
    return true;
}

static sprat_status train_epoch(const sprat_model *model, sprat_session *session, FILE *file, sprat_error *err) {
    sprat_tensor pixels, labels, loss, accuracy;
    if (sprat_session_input(session, sprat_model_find_input(model, "pixels"), SPRAT_HOST, &pixels, err) ||
        sprat_session_input(session, sprat_model_find_input(model, "labels"), SPRAT_HOST, &labels, err))
        return err->status;
    double losses = 0, accuracies = 0;
    int steps = 0;
    for (rewind(file); read_batch(file, pixels, labels); steps++) {
        if (sprat_session_run(session, err) ||
            sprat_session_output(session, sprat_model_find_output(model, "loss"), &loss, err) ||
            sprat_session_output(session, sprat_model_find_output(model, "accuracy"), &accuracy, err))
            return err->status;
        losses += *(const float *)loss.data;
        accuracies += *(const float *)accuracy.data;
    }
    if (!steps) return (*err = (sprat_error){SPRAT_INVALID, "the file holds less than a batch"}).status;
    printf("loss %.3f, accuracy %.1f%%\n", losses / steps, 100 * accuracies / steps);
    return SPRAT_OK;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s STEP.sprat DIGITS.bin\n", argv[0]);
        return 2;
    }
    FILE *file = fopen(argv[2], "rb");
    if (!file) {
        perror(argv[2]);
        return 1;
    }
    sprat_error err;
    sprat_model *model = NULL;
    sprat_session *session = NULL;
    bool failed = sprat_model_load(argv[1], NULL, &model, &err) || sprat_session_create(model, NULL, &session, &err);
    for (int epoch = 0; !failed && epoch < EPOCHS; epoch++) failed = train_epoch(model, session, file, &err);
    if (failed) fprintf(stderr, "%s\n", err.message);
    sprat_session_free(session);
    sprat_model_free(model);
    fclose(file);
    return failed;
}
