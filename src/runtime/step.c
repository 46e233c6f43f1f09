/* One step: its copies, its blocks, its checks and its results. */
#include "runtime/session.h"

#include <inttypes.h>
#include <string.h>

/* Asking an output's true size before copying it costs a second wait, which is as long as copying this much. */
enum { MOST_COPIED_UNASKED = 64 << 10 };

sprat_status session_ready(sprat_session *s, sprat_error *err) {
    TRY(sprat_session_prepare(s, err));
    if (s->stages || s->steps[0].report.size) TRY(sprat_session_wait(s, err));
    for (int i = 0; s->stages && i < s->model->inputs.count; i++) {
        const Slot *slot = &s->inputs[i];
        if (is_staged(s, slot)) memmove(slot->own[SPRAT_HOST].host, slot->callers, input_bytes(s, i));
    }
    return SPRAT_OK;
}

/* ---- The copies of a steered plan ---- */

static sprat_status copy_in(const sprat_session *s, const DeviceBuffer *buffer, size_t size, sprat_error *err) {
    return buffer->copied && size ? s->ops->write(s->queue, buffer, 0, buffer->host, size, err) : SPRAT_OK;
}

static sprat_status copy_out(const sprat_session *s, const DeviceBuffer *buffer, size_t size, sprat_error *err) {
    return buffer->copied && size ? s->ops->read(s->queue, buffer, 0, buffer->host, size, err) : SPRAT_OK;
}

static sprat_status send_inputs(sprat_session *s, sprat_error *err) {
    const Step *step = &s->steps[0];
    if (!s->formulas_sent && step->formulas.size && !s->ops->runs_on_host)
        TRY(s->ops->write(s->queue, &step->formulas, 0, step->sizes.values, step->formulas.size, err));
    s->formulas_sent = true;
    if (step->report.size) memset(step->report.host, 0, step->report.size);
    TRY(copy_in(s, &step->report, step->report.size, err));
    for (int i = 0; i < s->model->inputs.count; i++)
        if (s->model->inputs.items[i].state < 0 && s->inputs[i].memory == SPRAT_HOST)
            TRY(copy_in(s, &s->inputs[i].own[SPRAT_HOST], input_bytes(s, i), err));
    return SPRAT_OK;
}

/* Those that are fetched `late` have waited for their true shapes. Sets *any if there was a copy to make. */
static sprat_status fetch_outputs(const sprat_session *s, bool late, bool *any, sprat_error *err) {
    for (int i = 0; i < s->model->outputs.count; i++) {
        const Port *port = &session_executable(s)->outputs.items[i];
        const Slot *slot = &s->outputs[i];
        if (port->sized_at_run_time && !late)
            TRY(copy_out(s, &slot->true_shape, (size_t)port->shape.rank * sizeof(int64_t), err));
        if (s->model->outputs.items[i].state >= 0 || slot->memory != SPRAT_HOST) continue;
        if (late != (port->sized_at_run_time && port_bytes(port) > MOST_COPIED_UNASKED)) continue;
        *any |= slot->own[SPRAT_HOST].copied;
        TRY(copy_out(s, &slot->own[SPRAT_HOST],
                     shape_bytes(late ? slot->shape : s->steps[0].sizes.outputs[i], port->type), err));
    }
    return SPRAT_OK;
}

/* ---- Blocks ---- */

typedef struct {
    sprat_session *session;
    double *microseconds; /* NULL unless the launches are being timed */
    bool report_is_read;  /* nothing has been launched since */
    sprat_error *err;
} Walk;

const Check *session_failed_check(const sprat_session *s) {
    return steering_failed_check(&session_executable(s)->plan->steering, false, s->steps[0].report.host);
}

static sprat_status judge_report(const sprat_session *s, sprat_error *err) {
    const Check *failed = session_failed_check(s);
    return failed ? check_explain(failed, s->steps[0].report.host, err) : SPRAT_OK;
}

static sprat_status read_word(Walk *walk, uint32_t index, bool *is_set) {
    const sprat_session *s = walk->session;
    const DeviceBuffer *report = &s->steps[0].report;
    if (!walk->report_is_read) {
        TRY(copy_out(s, report, report->size, walk->err));
        TRY(s->ops->wait(s->queue, walk->err));
        TRY(judge_report(s, walk->err));
        walk->report_is_read = true;
    }
    *is_set = ((const int64_t *)report->host)[index];
    return SPRAT_OK;
}

/* Whether a block that governs others runs them on this trip, counting from 0. */
static sprat_status decide(Walk *walk, Block block, int64_t trip, bool *runs) {
    *runs = block.kind == BLOCK_REPEAT && trip < walk->session->steps[0].sizes.values[block.operand];
    if (block.kind == BLOCK_REPEAT || (trip && block.kind != BLOCK_WHILE)) return SPRAT_OK;
    TRY(read_word(walk, block.operand, runs));
    if (block.kind == BLOCK_UNLESS) *runs = !*runs;
    return SPRAT_OK;
}

static sprat_status launch(Walk *walk, uint32_t block) {
    const sprat_session *s = walk->session;
    walk->report_is_read = false;
    return walk->microseconds
               ? s->ops->time_block(s->steps[0].handle, &s->ports[s->parity], block, walk->microseconds, walk->err)
               : s->ops->enqueue(s->steps[0].handle, &s->ports[s->parity], block, walk->err);
}

static sprat_status run_blocks(Walk *walk, uint32_t first, uint32_t end) {
    for (uint32_t at = first; at < end; at++) {
        Block block = plan_block(session_executable(walk->session)->plan, at);
        if (block.kind == BLOCK_LAUNCHES) {
            TRY(launch(walk, at));
            continue;
        }
        bool runs = true;
        for (int64_t trip = 0; runs; trip++) {
            TRY(decide(walk, block, trip, &runs));
            if (runs) TRY(run_blocks(walk, at + 1, at + 1 + block.count));
        }
        at += block.count;
    }
    return SPRAT_OK;
}

static sprat_status issue_steered(Walk *walk) {
    sprat_session *s = walk->session;
    TRY(send_inputs(s, walk->err));
    TRY(run_blocks(walk, 0, plan_block_count(session_executable(s)->plan)));
    TRY(copy_out(s, &s->steps[0].report, s->steps[0].report.size, walk->err));
    return fetch_outputs(s, false, &(bool){false}, walk->err);
}

static sprat_status issue(Walk walk) {
    sprat_session *s = walk.session;
    if (!plan_is_steered(session_executable(s)->plan)) return launch(&walk, 0);
    sprat_status status = issue_steered(&walk);
    return status ? queue_finish(s->ops, s->queue, status, walk.err) : SPRAT_OK;
}

sprat_status session_issue(sprat_session *s, sprat_error *err) {
    TRY(session_executable(s)->plan->pipeline ? stages_issue(s, err) : issue((Walk){.session = s, .err = err}));
    s->pending = true;
    return SPRAT_OK;
}

sprat_status session_time_step(sprat_session *s, double *microseconds, sprat_error *err) {
    TRY(issue((Walk){.session = s, .microseconds = microseconds, .err = err}));
    TRY(s->ops->wait(s->queue, err));
    return judge_report(s, err);
}

/* ---- Results ---- */

static sprat_status read_true_shape(sprat_session *s, int index, sprat_error *err) {
    const Port *port = &session_executable(s)->outputs.items[index];
    int state = s->model->outputs.items[index].state;
    Shape shape = port->shape;
    memcpy(shape.dims, s->outputs[index].true_shape.host, (size_t)shape.rank * sizeof(int64_t));
    bool fits = (uint64_t)shape_count(shape) <= (uint64_t)shape_count(port->shape);
    for (int axis = 0; state >= 0 && s->inputs[state].in_place && axis < shape.rank; axis++)
        fits &= shape.dims[axis] <= s->inputs[state].layout.dims[axis];
    if (!fits)
        return error_set(err, SPRAT_DEVICE_FAILED, "output '%s' came to shape %s, which is more than its largest, %s",
                         port->name, shape_text(shape).text, shape_text(port->shape).text);
    s->outputs[index].shape = shape;
    return SPRAT_OK;
}

static sprat_status read_true_shapes(sprat_session *s, sprat_error *err) {
    const Executable *executable = session_executable(s);
    for (int i = 0; i < executable->outputs.count; i++)
        if (executable->outputs.items[i].sized_at_run_time) TRY(read_true_shape(s, i, err));
    bool copies = false;
    sprat_status status = plan_is_steered(executable->plan) ? fetch_outputs(s, true, &copies, err) : SPRAT_OK;
    return copies ? queue_finish(s->ops, s->queue, status, err) : status;
}

static sprat_status deliver(const sprat_session *s, sprat_error *err) {
    for (int i = 0; i < s->model->outputs.count; i++) {
        const Slot *slot = &s->outputs[i];
        if (!is_staged(s, slot)) continue;
        size_t size = shape_bytes(slot->shape, slot->callers_type);
        if (size > shape_bytes(slot->callers_shape, slot->callers_type))
            return error_set(err, SPRAT_INVALID, "output '%s' came to shape %s, and its buffer has shape %s",
                             s->model->outputs.items[i].name, shape_text(slot->shape).text,
                             shape_text(slot->callers_shape).text);
        memmove(slot->callers, slot->own[SPRAT_HOST].host, size);
    }
    return SPRAT_OK;
}

static sprat_status finish(sprat_session *s, sprat_error *err) {
    TRY(session_executable(s)->plan->pipeline ? stages_finish(s, err) : s->ops->wait(s->queue, err));
    if (s->steps[0].report.size) TRY(judge_report(s, err));
    if (s->steps[0].plan->sized_at_run_time) TRY(read_true_shapes(s, err));
    return s->stages ? deliver(s, err) : SPRAT_OK;
}

sprat_status sprat_session_wait(sprat_session *s, sprat_error *err) {
    if (!s) return no_session(err);
    if (!s->pending) return SPRAT_OK;
    s->pending = false;
    return finish(s, err);
}

/* ---- Steps ---- */

/* Whether what comes after a step depends on how it ends. */
static bool must_see_end(const sprat_session *s) {
    const ModelPlan *plan = s->steps[0].plan;
    bool may_fail = s->steps[0].report.size;
    return s->model->states.count ? may_fail || (plan->states_grow && plan->sized_at_run_time)
                                  : may_fail && s->model->specialise;
}

static sprat_status start_step(sprat_session *s, sprat_error *err) {
    TRY(session_issue(s, err));
    s->armed = false;
    if (must_see_end(s)) TRY(sprat_session_wait(s, err));
    s->has_run = true;
    states_advance(s);
    return SPRAT_OK;
}

/* After a step has failed: whether it lacked room that another plan could have. *room is what the last one had. */
static bool asks_for_room(sprat_session *s, int64_t *room) {
    const Check *failed = s->model->specialise && s->steps[0].report.size ? session_failed_check(s) : NULL;
    if (!failed || failed->kind != CHECK_ROOM) return false;
    const int64_t *report = s->steps[0].report.host;
    if (report[failed->second] <= *room) return false;
    *room = report[failed->second];
    model_outgrow(s->model, s->steps[0].plan, max64(report[failed->first], *room + 1));
    s->sized = false;
    return true;
}

sprat_status sprat_session_enqueue(sprat_session *s, sprat_error *err) {
    if (!s) return no_session(err);
    sprat_status status;
    int64_t room = -1;
    do {
        TRY(session_ready(s, err));
        status = start_step(s, err);
    } while (status == SPRAT_LIMIT && asks_for_room(s, &room));
    return status;
}

sprat_status sprat_session_run(sprat_session *s, sprat_error *err) {
    TRY(sprat_session_enqueue(s, err));
    return sprat_session_wait(s, err);
}

/* ---- Armed steps ---- */

/* A display's watchdog may end a kernel of two seconds. */
enum { MOST_PATIENCE_US = 1000000 };

sprat_status sprat_session_arm(sprat_session *s, int64_t patience_us, sprat_error *err) {
    if (!s) return no_session(err);
    if (patience_us < 1 || patience_us > MOST_PATIENCE_US)
        return error_set(err, SPRAT_INVALID, "an armed step waits from 1 to %d microseconds, not %" PRId64,
                         MOST_PATIENCE_US, patience_us);
    TRY(sprat_session_wait(s, err));
    TRY(sprat_session_prepare(s, err));
    if (!s->ops->arm) return SPRAT_OK;

    /* One that gives up still runs, which must change nothing that lasts. */
    const Executable *executable = session_executable(s);
    bool repeats = !plan_is_steered(executable->plan);
    for (int i = 0; i < executable->states.count; i++) repeats &= !executable->states.items[i].in_place;
    if (!repeats)
        return error_set(err, SPRAT_UNSUPPORTED,
                         "a step cannot be armed if its plan has sizes that vary, branches, loops, checks, random "
                         "numbers or a state that is updated in place");
    TRY(s->ops->arm(s->steps[0].handle, &s->ports[s->parity], patience_us, err));
    s->armed = true;
    return SPRAT_OK;
}

void session_disarm(sprat_session *s) {
    if (s->armed) s->ops->wait(s->queue, NULL); /* a failure lasts, so the next step reports it */
    s->armed = false;
}
