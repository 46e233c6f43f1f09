/* What a chain's entry point calls. `before` is the band that this thread has just done, or null if it starts here. */

/* A stage's items, and the elements that they write. */
typedef struct {
    i32 first, end, start, stop;
} Band;

/* At the start of the workspace, where the runtime clears `next_band` before a thread joins a launch. */
typedef struct {
    i32 next_band;
    i32 starts[15]; /* the element that each window begins with */
} ChainState;

INLINE i32 first_new_item(const Band *now, const Band *before) {
    return before && before->end > now->first ? before->end : now->first;
}

/* Makes room in a window for a band, keeping what the band shares with the one before. Returns where the whole tensor
 * would begin. */
INLINE void *slide(u8 *window, i64 capacity, i64 element_bytes, i32 *start, const Band *now, const Band *before) {
    if (!before || now->stop - *start > capacity) {
        if (before && before->stop > now->start)
            __builtin_memmove(window, window + (now->start - *start) * element_bytes,
                              (before->stop - now->start) * element_bytes);
        *start = now->start;
    }
    return (void *)((u64)window - *start * element_bytes);
}
