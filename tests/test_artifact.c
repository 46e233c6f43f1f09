/* The artifact's writer and reader. */
#include "artifact/format.h"
#include "device/cpu/host.h"
#include "support/sample.h"
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static sprat_error err;

static sprat_status describe(Bytes file, const sprat_options *options) {
    sprat_model *model;
    sprat_status status = sprat_model_load_memory(file.data, file.size, options, &model, &err);
    sprat_model_free(model);
    return status;
}

GRAPH_TEST(what_is_read_writes_the_same_bytes) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, "cuda:sm_90", "opencl:gpu")),
          again = encoded(g, artifact_read(g->job, file));
    assert_int_equal(again.size, file.size);
    assert_memory_equal(again.data, file.data, file.size);
}

GRAPH_TEST(plans_are_described_where_none_can_run) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, "cuda:sm_90", "opencl:gpu"));
    sprat_model *model;
    OK(sprat_model_load_memory(file.data, file.size, OPTIONS_OF(g->job, "device=none"), &model, &err));
    const sprat_plan *plan = sprat_model_plan(model, 1);
    assert_string_equal(plan->target, "opencl:gpu");
    assert_true(plan->nodes == 5 && plan->kernels == 4 && plan->flops == 128 && plan->weight_bytes == 1280);
    assert_null(sprat_model_plan(model, 2));
    assert_string_equal(sprat_model_metadata(model, sprat_model_metadata_key(model, 0)), "a sample");
    assert_int_equal(sprat_model_input(model, sprat_model_find_input(model, "queue"))->state, 1);
    assert_int_equal(sprat_model_output(model, 0)->dims[0], SAMPLE_SIZE);
    assert_string_equal(sprat_model_device(model), "none");
    FAILS(sprat_session_create(model, NULL, &(sprat_session *){0}, &err), SPRAT_UNAVAILABLE, "'none'");
    sprat_model_free(model);
}

GRAPH_TEST(equal_weights_are_stored_once) {
    Artifact artifact = artifact_read(g->job, encoded(g, SAMPLE_ARTIFACT(g, "cuda:sm_90", "opencl:gpu")));
    assert_ptr_equal(artifact.executables.items[0].plan->weight_pieces->bytes.data,
                     artifact.executables.items[1].plan->weight_pieces->bytes.data);
}

GRAPH_TEST(every_changed_byte_and_every_cut_is_noticed) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, "cuda:sm_90"));
    const sprat_options *options = OPTIONS_OF(g->job, "device=none");
    OK(describe(file, options));
    for (char *at = (char *)file.data; at < (char *)file.data + file.size; at++) {
        *at ^= 1;
        assert_int_not_equal(describe(file, options), SPRAT_OK);
        *at ^= 1;
    }
    for (uint64_t size = 1; size < file.size; size += 7)
        FAILS(describe((Bytes){file.data, size}, options), SPRAT_DAMAGED, "cut short");
    FAILS(describe((Bytes){file.data, 0}, options), SPRAT_DAMAGED, "empty");
    FAILS(describe((Bytes){"<html>", 6}, options), SPRAT_DAMAGED, "an HTML");
    FAILS(describe((Bytes){"\x08\x07", 2}, options), SPRAT_DAMAGED, "not a sprat artifact");
}

static void reseal(Bytes file) {
    Header *header = (Header *)file.data;
    header->checksum = directory_checksum(file.data, header);
}

GRAPH_TEST(only_the_readers_version_decides_whether_a_file_opens) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, "opencl:gpu"));
    const sprat_options *options = OPTIONS_OF(g->job, "device=none");
    ((Header *)file.data)->writer_version = 7;
    reseal(file);
    OK(describe(file, options));
    ((Header *)file.data)->reader_version = 7;
    FAILS(describe(file, options), SPRAT_UNSUPPORTED, "newer version");
}

/* A plan's record starts with its features, and the first follows the metadata. */
GRAPH_TEST(a_plan_with_an_unknown_feature_is_passed_over) {
    const sprat_options *options = OPTIONS_OF(g->job, "device=none");
    Artifact artifact = SAMPLE_ARTIFACT(g, "opencl:gpu", "cuda:sm_90");
    artifact.metadata.count = 0;
    for (; artifact.executables.count; artifact.executables.count--) {
        Bytes file = encoded(g, artifact);
        ((char *)file.data)[sizeof(Header) + 4 * sizeof(uint32_t) + 7] = 1;
        reseal(file);
        if (artifact.executables.count == 1)
            FAILS(describe(file, options), SPRAT_UNSUPPORTED, "newer version");
        else
            assert_string_equal(artifact_read(g->job, file).executables.items[0].plan->target, "cuda:sm_90");
    }
}

GRAPH_TEST(an_argument_outside_its_buffer_is_refused) {
    const Argument bad[] = {{.space = SPACE_SCRATCH, .offset = 1024, .size = 257},
                            {.space = SPACE_WEIGHTS, .offset = UINT64_MAX, .size = 2},
                            {.space = SPACE_WEIGHTS, .offset = 1020, .size = 8},
                            {.space = SPACE_INPUT, .port = 1, .size = 17},
                            {.space = SPACE_OUTPUT, .port = 2}};
    for (int i = 0; i < COUNT(bad); i++) {
        Artifact artifact = SAMPLE_ARTIFACT(g, "opencl:gpu");
        Plan *plan = (Plan *)artifact.executables.items[0].plan;
        plan->launches =
            job_copy(g->job, &(Launch){.symbol = "k", .argument_count = 1, .arguments = &bad[i]}, sizeof(Launch));
        plan->launch_count = 1;
        FAILS(describe(encoded(g, artifact), OPTIONS_OF(g->job, "device=none")), SPRAT_DAMAGED, "an argument");
    }
}

GRAPH_TEST(memory_at_any_alignment_loads) {
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, host_target()));
    char *shifted = memcpy(NEW(g->job, char, file.size + 1) + 1, file.data, file.size);
    OK(sample_cycle((Bytes){shifted, file.size}, NULL, &err));
}

GRAPH_TEST(the_best_cpu_target_is_taken_and_a_foreign_one_never) {
    Artifact artifact = SAMPLE_ARTIFACT(g, host_target());
    const char *const names[] = {"cpu:x86-64", "cpu:aarch64", "cpu:x86-64-v4", "cpu:x86-64-v3", "cpu:future"};
    Artifact all = {0}, foreign = {0};
    for (int i = 0; i < COUNT(names); i++) {
        Executable executable = artifact.executables.items[0];
        Plan *plan = job_copy(g->job, executable.plan, sizeof *plan);
        plan->target = names[i];
        executable.plan = plan;
        PUSH(g->job, all.executables, executable);
        if (!host_rank(names[i])) PUSH(g->job, foreign.executables, executable);
    }
    sprat_session *session = start_session(encoded(g, all), NULL);
    assert_string_equal(sprat_session_plan(session)->target, host_target());
    sprat_session_free(session);
    FAILS(sample_cycle(encoded(g, foreign), NULL, &err), SPRAT_UNAVAILABLE, "the artifact needs cpu:");
}

GRAPH_TEST(a_save_that_fails_leaves_the_old_file_and_no_other) {
    char folder[] = "/tmp/sprat-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    const char *path = job_format(g->job, "%s/é a.sprat", folder);
    Bytes file = encoded(g, SAMPLE_ARTIFACT(g, "opencl:gpu"));
    sprat_model *model, *saved;
    const sprat_options *options = OPTIONS_OF(g->job, "device=none");
    OK(sprat_model_load_memory(file.data, file.size, options, &model, &err));
    OK(sprat_model_save(model, path, &err));

    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){file.size / 2, before.rlim_max}); /* as good as a full disk */
    sprat_status status = sprat_model_save(model, path, &err);
    setrlimit(RLIMIT_FSIZE, &before);
    FAILS(status, SPRAT_IO, "cannot write");
    FAILS(sprat_model_save(model, folder, &err), SPRAT_IO, "not a regular file");

    pid_t child = fork();
    if (!child) {
        signal(SIGXFSZ, SIG_DFL); /* which kills it in the middle of the write */
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){file.size / 2, before.rlim_max});
        _exit(sprat_model_save(model, path, NULL));
    }
    int ending = 0;
    waitpid(child, &ending, 0);
    assert_true(WIFSIGNALED(ending));

    OK(sprat_model_load(path, options, &saved, &err));
    sprat_model_free(saved);
    sprat_model_free(model);
    assert_int_equal(unlink(path), 0);
    int nameless = open(folder, O_WRONLY | O_TMPFILE, 0600); /* without these, a kill leaves the temporary file */
    assert_true(rmdir(folder) == 0 || nameless < 0);
    if (nameless >= 0) close(nameless);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_read_writes_the_same_bytes),
        cmocka_unit_test(plans_are_described_where_none_can_run),
        cmocka_unit_test(equal_weights_are_stored_once),
        cmocka_unit_test(every_changed_byte_and_every_cut_is_noticed),
        cmocka_unit_test(only_the_readers_version_decides_whether_a_file_opens),
        cmocka_unit_test(a_plan_with_an_unknown_feature_is_passed_over),
        cmocka_unit_test(an_argument_outside_its_buffer_is_refused),
        cmocka_unit_test(memory_at_any_alignment_loads),
        cmocka_unit_test(the_best_cpu_target_is_taken_and_a_foreign_one_never),
        cmocka_unit_test(a_save_that_fails_leaves_the_old_file_and_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
