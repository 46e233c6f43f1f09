/* Ranges and shared weights, on both GPUs. */
#include "drivers/drivers.h"

static sprat_error err;

static void check_steering(Graph *g, Fake *driver, const char *target, bool in_place) {
    enum { BLOCKS_OF_LAUNCHES = 4 };
    driver->recordings = driver->patches = 0;
    sprat_session *session = start_session(encoded(g, steered_artifact(g->job, target, in_place, true)),
                                           OPTIONS_OF(g->job, "mapped_bytes=1000"));
    int objects = driver->live_objects;
    driver->copied_bytes = 0;
    for (int step = 0; step < STEERED_PAST; step++) OK(steered_step(session, 20 + step, 200, step, step, &err));
    assert_in_range(driver->copied_bytes, STEERED_PAST * 2 * 20 * sizeof(float), STEERED_PAST * 400);
    assert_int_equal(driver->live_objects, objects);
    assert_int_equal(driver->patches, 0);
    assert_int_equal(driver->recordings, BLOCKS_OF_LAUNCHES * (in_place ? 1 : 2));
    steered_exercise(session, in_place);
    sprat_session_free(session);
}

GRAPH_TEST(a_change_of_size_records_nothing_and_copies_only_what_is_live) {
    for (int in_place = 0; in_place < 2; in_place++) {
        check_steering(g, cuda, "cuda:sm_90", in_place);
        check_steering(g, opencl, "opencl:gpu", in_place);
    }
}

/* The first variant has the second one's weights, after a piece of its own. */
GRAPH_TEST(a_weight_that_variants_share_is_uploaded_once) {
    const char *const targets[] = {"cuda:sm_90", "opencl:gpu"};
    Fake *const drivers[] = {cuda, opencl};
    for (int i = 0; i < 2; i++) {
        Artifact artifact = SAMPLE_ARTIFACT(g, targets[i], targets[i]);
        Plan *plan = (Plan *)artifact.executables.items[0].plan;
        const WeightPiece pieces[] = {{0, {"its own", 8}}, plan->weight_pieces[0]};
        plan->weight_pieces = pieces;
        plan->weight_piece_count = 2;
        artifact.executables.items[1].variant = 1;
        Bytes file = encoded(g, artifact);
        sprat_model *model;
        OK(sprat_model_load_memory(file.data, file.size, NULL, &model, &err));
        assert_int_equal(drivers[i]->copied_bytes, 8 + SAMPLE_SIZE * sizeof(float));
        sprat_model_free(model);
        OK(sample_cycle(file, NULL, &err));
    }
}

int test_ranges(void) {
    const struct CMUnitTest tests[] = {
        ON_FAKES(a_change_of_size_records_nothing_and_copies_only_what_is_live),
        ON_FAKES(a_weight_that_variants_share_is_uploaded_once),
    };
    return cmocka_run_group_tests_name("ranges", tests, NULL, NULL);
}
