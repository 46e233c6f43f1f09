/* A tile's use of embedded/tamed.h. */
#include "backend/cpu/quantised.h"

static int64_t quads_of(const ByteWork *w) { return w->r->kernel->product->k.extent / 4; }

static int64_t room_of(const ByteWork *w, const Tiling *t) { return round_up(t->rows * quads_of(w), 16) + 16; }

static int64_t strip_bytes(const ByteWork *w, const Tiling *t) { return CACHE_LINE + 3 * 4 * room_of(w, t); }

void emit_tamer(const ByteWork *w, const Tiling *t, int64_t run, int64_t strips, bool lasting) {
    CpuRoutine *r = w->r;
    Emitter *e = &r->emitter;
    if (lasting) emit_workspace(r, "i32", 4, "has_joined", 1); /* which the runtime clears */
    emit_workspace(r, "u8", 1, "strips", strips * strip_bytes(w, t));
    emit_workspace(r, "const void *", 8, "runs", t->rows * quads_of(w) * 4 / run);
    emit_line(e, "Tamer tamer = {%" PRId64 ", %" PRId64 ", code_shift(%d), %s + code_shift(%d), %d};", quads_of(w),
              run / 4, is_signed(w), emit_value(e, w->operands.zero), is_signed(w), w->tamed_limit);
    emit_open(e, "if (!vnni%s)", lasting ? " && (!first || !*has_joined)" : "");
    emit_line(e, "ROLL for (i64 i = 0; i < %" PRId64 "; i++) ((TamedStrip *)(strips + i * %" PRId64 "))->tag = -1;",
              strips, strip_bytes(w, t));
    if (lasting) emit_line(e, "*has_joined = 1;");
    emit_close(e);
}

void open_taming(const ByteWork *w, const Tiling *t, int rows, const char *slot, const Expr *group,
                 const Expr *first_row) {
    Emitter *e = &w->r->emitter;
    const char *tag = emit_temporary(e, "i64", "(i64)%s << 32 | %s", emit_value(e, group), emit_value(e, first_row));
    emit_line(e, "TamedStrip *const tamed = (TamedStrip *)(strips + (i64)%s * %" PRId64 ");", slot, strip_bytes(w, t));
    emit_open(e, "if (tamed->tag != %s || tamed->rows != %d)", tag, rows);
    emit_line(e, "tamed->tag = %s, tamed->rows = %d, tamed->room = %" PRId64 ";", tag, rows, room_of(w, t));
}

void close_taming(const ByteWork *w) {
    emit_line(&w->r->emitter, "tame_strip(&tamer, tamed, runs);");
    emit_close(&w->r->emitter);
}

void emit_tamed_sums(ByteWork *w, const Tiling *t, Run run, const Expr *panel) {
    CpuRoutine *r = w->r;
    Emitter *e = &r->emitter;
    declare_tile(r, "TAMED_TILE", run.rows, t->vectors);
    emit_line(e, "v_i32 apart[%d][%d];", run.rows, t->vectors);
    int64_t share = run.sharers > 1 ? ceil_div(4 * t->width, run.sharers) : 0;
    emit_line(e, "multiply_tamed_%dx%d(tamed, panel_at, %s, %" PRId64 ", %s, apart[0]);", run.rows, t->vectors,
              share ? "ahead" : "strips", share, emit_totals(w, t, panel));
    emit_line(e, "UNROLL_TILE for (i32 i = 0; i < %d; i++) sums[i / %d][i %% %d] = apart[i / %d][i %% %d];",
              run.rows * t->vectors, t->vectors, t->vectors, t->vectors, t->vectors);
}
