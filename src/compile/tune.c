/* Round r compiles the whole function with every kernel on its tile of rank r, so one compile tries a candidate for
 * each kernel, and each is timed among its real neighbours. The winners are kept only if the whole step gains. */
#include "compile/tune.h"

#include "base/pages.h"
#include "compile/build.h"
#include "compile/choices.h"
#include "compile/compare.h"
#include "device/cpu/host.h"
#include <math.h>
#include <string.h>

#define WINNING_RATIO 0.98 /* a smaller gain may be noise */
enum { BEST_SO_FAR = -1, PROFILE_NS = 150000000, RACE_NS = 400000000, LARGE_PORT = 1 << 20 };

/* All the kernels that compute one thing. */
typedef struct {
    Choice best;
    double best_us;
    int rank;  /* in the plan that was compiled last */
    double us; /* and their time in it */
} Contest;

typedef struct {
    Contest *contest;
    int launch;
} Entry;

/* A plan on the device. */
typedef struct {
    Bytes file;
    sprat_model *model;
    sprat_session *session;
} Trial;

typedef struct {
    Job *job;
    const Function *function;
    TargetOptions target;
    const sprat_options *options;
    const char *device; /* its maker's name; NULL if it is not here */
    Choices choices;
    LIST(Contest *) contests;
    LIST(Entry) entries; /* of the plan that was compiled last */
    int round;
    Trial first, latest;
    const sprat_tensor *inputs;
    sprat_tensor *answers; /* of the first plan */
    sprat_error err;
} Tuner;

static int choose(void *context, const char *kernel, int launch, int candidates) {
    Tuner *t = context;
    Contest *contest = NULL;
    for (int i = 0; !contest && i < t->contests.count; i++)
        if (t->contests.items[i]->best.candidates == candidates && !strcmp(t->contests.items[i]->best.kernel, kernel))
            contest = t->contests.items[i];
    if (!contest) {
        PUSH(t->job, t->contests, contest = NEW(t->job, Contest, 1));
        contest->best =
            (Choice){t->device, kernel, candidates, choices_rank(&t->choices, t->device, kernel, candidates)};
        contest->best_us = INFINITY;
    }
    PUSH(t->job, t->entries, (Entry){contest, launch});
    return contest->rank = t->round != BEST_SO_FAR && t->round < candidates ? t->round : contest->best.rank;
}

static const Plan *compile_round(Tuner *t, int round) {
    t->round = round;
    t->entries.count = 0;
    return target_compile(t->function, &t->target);
}

static void must(Tuner *t, sprat_status status) {
    if (status != SPRAT_OK) job_raise(t->job, &t->err);
}

static void end_trial(Trial *trial) {
    sprat_session_free(trial->session);
    sprat_model_free(trial->model);
    pages_free((void *)trial->file.data, trial->file.size);
    *trial = (Trial){0};
}

/* The first plan's outputs are the answers. Every later one must give them too. */
static void check_outputs(Tuner *t, const Trial *trial) {
    double tolerance = usual_tolerance(t->function, t->options);
    for (int i = 0; i < t->function->outputs.count; i++) {
        sprat_tensor output;
        must(t, sprat_session_output(trial->session, i, &output, &t->err));
        if (trial == &t->first) {
            t->answers[i] = output;
            t->answers[i].data = job_copy(t->job, output.data, sprat_tensor_bytes(&output));
        }
        double distance = tensor_distance(&output, &t->answers[i]);
        if (distance > tolerance)
            job_fail(t->job, SPRAT_MISMATCH, "output '%s' is off by %.2g", t->function->outputs.items[i].name,
                     distance);
    }
}

static void start_trial(Tuner *t, Trial *trial, const Plan *plan) {
    end_trial(trial);
    Artifact artifact = {0};
    PUSH(t->job, artifact.executables, executable_of(t->function, 0, plan));
    trial->file = artifact_encode(t->job, &artifact);
    must(t, sprat_model_load_memory(trial->file.data, trial->file.size, t->options, &trial->model, &t->err));
    must(t, sprat_session_create(trial->model, NULL, &trial->session, &t->err));
    if (!t->inputs) t->inputs = random_inputs(t->job, sprat_session_plan(trial->session), t->function->inputs.count, 1);
    for (int i = 0; i < t->function->inputs.count; i++)
        must(t, sprat_session_set_input(trial->session, i, &t->inputs[i], &t->err));
    must(t, sprat_session_run(trial->session, &t->err));
    check_outputs(t, trial);
}

static int64_t time_step(Tuner *t, const Trial *trial) {
    int64_t start = now_ns();
    must(t, sprat_session_run(trial->session, &t->err));
    return max64(now_ns() - start, 1);
}

/* A kernel's work may go on into the launches after its first, which then have the same origins. */
static double time_from(const sprat_session *session, int launch) {
    const sprat_kernel *first = sprat_session_kernel(session, launch), *next = first;
    double us = 0;
    for (; next && (next == first || (*first->origins && !strcmp(next->origins, first->origins)));
         next = sprat_session_kernel(session, ++launch))
        us += next->microseconds;
    return us;
}

static void judge(Tuner *t, const Trial *trial) {
    must(t, sprat_session_profile(trial->session, (int)clamp64(PROFILE_NS / time_step(t, trial), 5, 101), &t->err));
    for (int i = 0; i < t->contests.count; i++) t->contests.items[i]->us = 0;
    for (int i = 0; i < t->entries.count; i++)
        t->entries.items[i].contest->us += time_from(trial->session, t->entries.items[i].launch);
    for (int i = 0; i < t->contests.count; i++) {
        Contest *contest = t->contests.items[i];
        double to_beat = contest->best_us * (contest->rank == contest->best.rank ? 1 : WINNING_RATIO);
        if (contest->us <= 0 || contest->us >= to_beat) continue;
        contest->best_us = contest->us;
        contest->best.rank = contest->rank;
    }
}

static void play_round(void *context) {
    Tuner *t = context;
    start_trial(t, &t->latest, compile_round(t, t->round));
    judge(t, &t->latest);
}

/* Copying a large port takes longer than the kernels, and varies more than they differ. */
static void keep_large_ports_on_device(Tuner *t, sprat_session *session) {
    const sprat_plan *plan = sprat_session_plan(session);
    for (int i = 0; i < t->function->inputs.count; i++)
        if (!plan->inputs[i].data && sprat_tensor_bytes(&plan->inputs[i]) > LARGE_PORT)
            must(t, sprat_session_input(session, i, SPRAT_DEVICE, &(sprat_tensor){0}, &t->err));
    for (int i = 0; i < t->function->outputs.count; i++)
        if (sprat_tensor_bytes(&plan->outputs[i]) > LARGE_PORT)
            must(t, sprat_session_bind_output(session, i, &(sprat_tensor){.memory = SPRAT_DEVICE}, &t->err));
}

/* The two take turns, so that a change in the machine's speed favours neither. */
static void race_winners(void *context) {
    Tuner *t = context;
    start_trial(t, &t->latest, compile_round(t, BEST_SO_FAR));
    const Trial *trials[] = {&t->first, &t->latest};
    for (int i = 0; i < 2; i++) keep_large_ports_on_device(t, trials[i]->session);
    int lead = 0;
    for (int64_t turn = 0, end = now_ns() + RACE_NS; turn < 5 || now_ns() < end; turn++) {
        int64_t fastest[2] = {INT64_MAX, INT64_MAX};
        for (int i = 0; i < 2 * 3; i++) fastest[i / 3] = min64(fastest[i / 3], time_step(t, trials[i / 3]));
        lead += fastest[1] < fastest[0] ? 1 : -1;
    }
    if (lead <= 0) job_fail(t->job, SPRAT_MISMATCH, "the tiles that were faster alone did not make the step faster");
}

static int stored_rank(const Tuner *t, const Choice *choice) {
    return choices_rank(&t->choices, t->device, choice->kernel, choice->candidates);
}

static bool round_is_new(const Tuner *t, int round) {
    for (int i = 0; i < t->contests.count; i++) {
        const Choice *best = &t->contests.items[i]->best;
        if (round < best->candidates && round != stored_rank(t, best)) return true;
    }
    return false;
}

static bool has_new_winner(const Tuner *t) {
    for (int i = 0; i < t->contests.count; i++)
        if (t->contests.items[i]->best.rank != stored_rank(t, &t->contests.items[i]->best)) return true;
    return false;
}

/* Reads the file again, since another process may have added to it while we tuned. */
static void keep_winners(Tuner *t) {
    t->choices = choices_read(t->job, t->choices.folder, t->choices.target);
    for (int i = 0; i < t->contests.count; i++) choices_set(&t->choices, t->contests.items[i]->best);
    if (choices_write(&t->choices, &t->err)) options_log(t->options, "not keeping the tuned tiles: %s", t->err.message);
}

static void tune(void *context) {
    Tuner *t = context;
    int64_t start = now_ns(), seconds = min64(option_number(t->options, OPTION_TUNE, 0), 1000000);
    report_stage(t->options, "tuning", 0, (int)seconds);
    const Plan *plan = compile_round(t, BEST_SO_FAR);
    if (!t->contests.count) {
        options_log(t->options, "not tuning for %s, where no kernel has a choice of tiles", t->target.name);
        return;
    }
    t->answers = NEW(t->job, sprat_tensor, t->function->outputs.count);
    start_trial(t, &t->first, plan);
    judge(t, &t->first);

    int rounds = 0, played = 0;
    for (int i = 0; i < t->contests.count; i++) rounds = (int)max64(rounds, t->contests.items[i]->best.candidates);
    for (int round = 0; round < rounds; round++) {
        int64_t spent = now_ns() - start, each = spent / (played + 1);
        if (played && spent + 2 * each > seconds * 1000000000) break; /* the race takes about a round too */
        if (!round_is_new(t, round)) continue;
        report_stage(t->options, "tuning", (int)min64(spent / 1000000000, seconds), (int)seconds);
        t->round = round;
        played++;
        if (job_try(t->job, play_round, t, &t->err))
            options_log(t->options, "tuning passed over the tiles of rank %d: %s", round, t->err.message);
    }
    if (!has_new_winner(t))
        options_log(t->options, "tuning found no faster tile in %d rounds", played);
    else if (job_try(t->job, race_winners, t, &t->err))
        options_log(t->options, "tuning changed nothing: %s", t->err.message);
    else
        keep_winners(t);
    report_stage(t->options, "tuning", (int)seconds, (int)seconds);
}

const Plan *compile_tuned(const Function *function, TargetOptions target, const DeviceRequest *request,
                          const sprat_options *options) {
    Job *job = function->graph->job;
    Tuner t = {.job = job, .function = function, .choices = choices_read(job, target.cache_dir, target.name)};
    bool tunes = option_number(options, OPTION_TUNE, 0) > 0;
    if (!tunes && !t.choices.list.count) return target_compile(function, &target);

    DeviceFacts facts = {0};
    if (request->ops->describe(request, &facts, NULL) == SPRAT_OK && request->ops->rank(&facts, target.name))
        t.device = facts.description;
    target.choose = choose;
    target.choose_context = &t;
    if (tunes && !t.device) options_log(options, "not tuning for %s, which cannot run here", target.name);
    if (tunes && t.device) {
        sprat_options *on_device = options_copy(job, options, 1U << OPTION_DEVICE);
        options_append(on_device, &(Option){.key = OPTION_DEVICE, .text = facts.name});
        t.options = on_device;
        t.target = target;
        t.target.dump_dir = NULL;
        t.target.progress = NULL;
        sprat_error err;
        sprat_status status = job_try(job, tune, &t, &err);
        end_trial(&t.first);
        end_trial(&t.latest);
        if (status != SPRAT_OK) job_raise(job, &err);
        t.contests.count = 0; /* only what was kept counts now */
    }
    t.target = target;
    return compile_round(&t, BEST_SO_FAR);
}
