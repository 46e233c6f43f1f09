/* Attention on tensor cores: what both templates share, and the one that is made of mma.sync.
 *
 * A warp has 16 rows, and a thread two of them, 8 apart. Of each 8 keys' scores, lane 4 * r + q has those of keys 2 * q
 * and 2 * q + 1: first in row r, then in row r + 8. */

constexpr f32 LOG2_E = 1.44269504f, LARGEST_F32 = 3.40282347e38f;

/* A block whose logits cannot exceed HIDDEN_LOGIT is skipped. That is exact for a row whose top is above SAFE_TOP. */
constexpr f32 HIDDEN_LOGIT = -1e4f, SAFE_TOP = -9e3f;

/* Which weights differ from their shares. */
enum Sharing { NO_WEIGHTS, WEIGHTS_NOT_FINITE, ANY_WEIGHTS };

/* What the kernel says about one matrix of queries.
 *   ceiling(matrix, row, key)        of the logits of a tile's rows, for a block of keys
 *   is_plain(matrix, row, key)       whether a warp's logits for such a block are just `factor` times their scores
 *   logits(matrix, row, key, pair)   turns two neighbouring scores into logits, which are -infinity past the last key
 *   shares(matrix, row, key, pair)   turns two weights into what multiplies their values
 *   finish(matrix, row, column, sums, top, total)   takes eight neighbouring sums */
template <class Ceiling, class IsPlain, class Logits, class Shares, class Finish> struct Rules {
    f32 factor;
    Sharing sharing;
    Ceiling ceiling;
    IsPlain is_plain;
    Logits logits;
    Shares shares;
    Finish finish;
};
template <class... Lambdas> INLINE Rules<Lambdas...> make_rules(f32 factor, Sharing sharing, Lambdas... lambdas) {
    return {factor, sharing, lambdas...};
}

INLINE u32 narrow_pair(f16, f32 low, f32 high) { return make_pack<f16, 2, f32>({low, high}).quarters[0]; }
INLINE u32 narrow_pair(bf16, f32 low, f32 high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* A thread's two rows. `total` is only this thread's part until close(). */
struct Softmax {
    f32 top[2] = {-LARGEST_F32, -LARGEST_F32}, total[2] = {}, shrink[2];

    /* `top` may lag this far behind the largest logit, so that the sums seldom have to be scaled. */
    template <bool PLAIN, int COUNT> METHOD void exponentiate(f32 (&scores)[COUNT], f32 factor, f32 lag) {
        f32 offset[2];
        UNROLL for (i32 row = 0; row < 2; row++) {
            f32 most[2] = {scores[2 * row], scores[2 * row + 1]};
            UNROLL for (i32 i = 4; i < COUNT; i += 4) UNROLL for (i32 j = 0; j < 2; j++) most[j] =
                fmaxf(most[j], scores[i + 2 * row + j]);
            f32 highest = fmaxf(most[0], most[1]);
            UNROLL for (i32 mask = 1; mask < 4; mask *= 2) highest = fmaxf(highest, SHUFFLE_XOR(highest, mask));
            highest *= factor;
            highest = highest > top[row] + lag ? fminf(highest, LARGEST_F32) : top[row];
            shrink[row] = power_of_two((top[row] - highest) * LOG2_E);
            top[row] = highest;
            total[row] *= shrink[row];
            offset[row] = fminf(-highest * LOG2_E, LARGEST_F32);
        }
        UNROLL for (i32 i = 0; i < COUNT; i++) {
            const i32 row = i / 2 % 2;
            const f32 power = PLAIN ? fmaf(scores[i], factor * LOG2_E, offset[row]) : (scores[i] - top[row]) * LOG2_E;
            scores[i] = power_of_two(power);
            total[row] += scores[i];
        }
    }

    template <int COUNT, class Rule>
    INLINE void apply(const Rule &rule, f32 (&scores)[COUNT], i32 matrix, i32 row, i32 key) {
        const i32 lane = threadIdx.x % 32;
        UNROLL for (i32 i = 0; i < COUNT; i += 2)
            rule(matrix, row + lane / 4 + i % 4 * 4, key + i / 4 * 8 + lane % 4 * 2, scores + i);
    }

    /* Turns the scores of the warp's rows from `row` on into weights. */
    template <int COUNT, class R>
    METHOD void weigh(f32 (&scores)[COUNT], const R &rules, i32 matrix, i32 row, i32 key) {
        const f32 lag = rules.sharing == ANY_WEIGHTS ? 0 : 4;
        if (rules.is_plain(matrix, row, key)) {
            exponentiate<true>(scores, rules.factor, lag);
        } else {
            apply(rules.logits, scores, matrix, row, key);
            exponentiate<false>(scores, 1, lag);
        }
        if (rules.sharing == ANY_WEIGHTS ||
            (rules.sharing == WEIGHTS_NOT_FINITE && __any_sync(~0u, !(total[0] + total[1] <= LARGEST_F32))))
            apply(rules.shares, scores, matrix, row, key);
    }

    template <int COUNT> METHOD void rescale(f32 (&sums)[COUNT]) const {
        if (__any_sync(~0u, shrink[0] != 1 || shrink[1] != 1))
            UNROLL for (i32 i = 0; i < COUNT; i++) sums[i] *= shrink[i / 2 % 2];
    }

    METHOD void close() { UNROLL for (i32 i = 0; i < 4; i++) total[i % 2] += SHUFFLE_XOR(total[i % 2], 1 + i / 2); }

    /* Whether skipped keys could matter to a row: it has seen no others, or something is not finite, in which case
     * even a weight of 0 would have passed that on. */
    template <int COUNT> METHOD bool is_in_doubt(const f32 (&sums)[COUNT], i32 row, i32 rows) const {
        f32 zero[2] = {};
        UNROLL for (i32 i = 0; i < COUNT; i++) zero[i / 2 % 2] += 0 * sums[i];
        row += threadIdx.x % 32 / 4;
        return (row < rows & !(top[0] + zero[0] > SAFE_TOP)) | (row + 8 < rows & !(top[1] + zero[1] > SAFE_TOP));
    }
};

/* A kernel that skips hidden keys is launched twice. The first time each warp notes whether it is in doubt. The second
 * launch ends at once unless one was, and then does everything again with no skipping. */
struct Skipping {
    u32 *doubts; /* null if it never skips */
    bool is_second;

    METHOD bool is_on() const { return doubts && !is_second; }

    METHOD bool has_nothing_to_do(u32 warps) const {
        if (!doubts || !is_second) return false;
        u32 any = 0;
        for (u32 i = threadIdx.x; i < warps; i += blockDim.x) any |= doubts[i];
        return !__syncthreads_or(any);
    }

    METHOD void note(u32 warp, bool in_doubt) const {
        if (is_on()) doubts[warp] = __any_sync(~0u, in_doubt);
    }
};

/* The blocks of keys that a tile visits; at least one. */
struct Visits {
    i32 first, end;

    /* One of COUNT even parts, which may be empty. */
    template <int COUNT> METHOD Visits share(i32 number) const {
        return {first + (end - first) * number / COUNT, first + (end - first) * (number + 1) / COUNT};
    }
};

/* For a whole warp to call. The last tile goes to the last key and the first starts at 0, and each starts no later than
 * the one above it ends, so that every key is met by some tile. */
template <int KEYS, int ROWS, class R>
INLINE Visits find_visits(const R &rules, bool skips, i32 matrix, i32 row, i32 rows, i32 keys) {
    const i32 blocks = max((keys + KEYS - 1) / KEYS, 1);
    if (!skips) return {0, blocks};
    i32 first = row ? blocks - 1 : 0, end = row + ROWS < rows ? 1 : blocks, above = 1;
    for (i32 base = 0; base < blocks; base += 32) {
        const i32 key = min(base + i32(threadIdx.x % 32), blocks - 1) * KEYS;
        const u32 own = __ballot_sync(~0u, !(rules.ceiling(matrix, row, key) <= HIDDEN_LOGIT));
        const u32 others = __ballot_sync(~0u, !(rules.ceiling(matrix, max(row - ROWS, 0), key) <= HIDDEN_LOGIT));
        if (own) first = min(first, base + __ffs(own) - 1), end = max(end, base + 32 - __clz(own));
        if (others) above = base + 32 - __clz(others);
    }
    first = min(first, above);
    return {first, min(max(end, first + 1), blocks)};
}

#if __CUDA_ARCH__ >= 750
INLINE u32 transposed(u32 fragment) {
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(fragment));
    return fragment;
}

/* A block's eight warps are SPLITS teams, which have the same rows and share out each round of keys. The warps fetch a
 * round's keys and values for each other, a round ahead, and leave them in shared memory as mma's fragments.
 *
 * As in mma.cuh, a lane loads 16 bytes of a row, for each of STEPS steps of 32 along the depth and SPANS spans of 32
 * columns. That order of columns leaves a thread with eight neighbouring sums. */
template <class T, int STEPS, int SPANS, int SPLITS, int STAGES> struct AttentionWarps {
    static constexpr i32 ROWS = 128 / SPLITS, ROUND = SPLITS > 4 ? 128 : 64, KEYS = ROUND / SPLITS;
    typedef uint4 Stage[ROUND / 8][STEPS + SPANS][32];
    const i32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, split = warp % SPLITS;
    Softmax softmax;
    f32 sums[16 * SPANS] = {};

    template <class R>
    METHOD void take_round(const Stage &stage, const uint4 (&queries)[STEPS][2], const R &rules, i32 matrix, i32 row,
                           i32 key) {
        const auto *const own = stage + split * KEYS / 8;
        f32 scores[KEYS / 2] = {};
        UNROLL for (i32 step = 0; step < STEPS; step++) UNROLL for (i32 i = 0; i < KEYS / 8; i++) {
            const uint4 low = queries[step][0], high = queries[step][1], k = own[i][step][lane];
            mma(T(), (f32(&)[4])scores[4 * i], {low.x, high.x, low.y, high.y}, k.x, k.y);
            mma(T(), (f32(&)[4])scores[4 * i], {low.z, high.z, low.w, high.w}, k.z, k.w);
        }
        softmax.weigh(scores, rules, matrix, row, key + split * KEYS);
        softmax.rescale(sums);
        UNROLL for (i32 i = 0; i < KEYS / 8; i += 2) {
            const f32 *const s = scores + 4 * i;
            const uint4 weights = {narrow_pair(T(), s[0], s[1]), narrow_pair(T(), s[2], s[3]),
                                   narrow_pair(T(), s[4], s[5]), narrow_pair(T(), s[6], s[7])};
            UNROLL for (i32 span = 0; span < SPANS; span++) {
                const Pack<u32, 4> low = {own[i][STEPS + span][lane]}, high = {own[i + 1][STEPS + span][lane]};
                UNROLL for (i32 j = 0; j < 4; j++)
                    mma(T(), (f32(&)[4])sums[16 * span + 4 * j], weights, low[j], high[j]);
            }
        }
    }

    /* Leaves span s, complete, with team s % SPLITS. */
    METHOD void join_teams(char *shared) {
        float4(*const rows)[32] = (float4(*)[32])shared + (warp - split);
        BARRIER();
        rows[split][lane] = {softmax.top[0], softmax.top[1], softmax.total[0], softmax.total[1]};
        BARRIER();
        Softmax all;
        UNROLL for (i32 s = 0; s < SPLITS; s++) {
            all.top[0] = fmaxf(all.top[0], rows[s][lane].x), all.top[1] = fmaxf(all.top[1], rows[s][lane].y);
        }
        UNROLL for (i32 s = 0; s < SPLITS; s++) {
            all.total[0] += rows[s][lane].z * power_of_two((rows[s][lane].x - all.top[0]) * LOG2_E);
            all.total[1] += rows[s][lane].w * power_of_two((rows[s][lane].y - all.top[1]) * LOG2_E);
        }
        UNROLL for (i32 i = 0; i < 2; i++) all.shrink[i] = power_of_two((softmax.top[i] - all.top[i]) * LOG2_E);
        all.rescale(sums);
        softmax = all;

        float4(*const parts)[4 * SPANS][32] = (float4(*)[4 * SPANS][32]) shared + (warp - split);
        BARRIER();
        UNROLL for (i32 i = 0; i < 4 * SPANS; i++)
            parts[split][i][lane] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
        BARRIER();
        UNROLL for (i32 i = 0; i < 4 * SPANS; i++) {
            if (i / 4 % SPLITS != split) continue;
            UNROLL for (i32 s = 0; s < SPLITS; s++) {
                const Pack<f32, 4> part = load_pack<f32, 4>(&parts[s][i][lane].x, true);
                UNROLL for (i32 j = 0; j < 4; j++) sums[4 * i + j] = s ? sums[4 * i + j] + part[j] : part[j];
            }
        }
    }

    /* Each loader takes a row or key, and a step or span. Returns whether the thread is in doubt. */
    template <class R, class Q, class K, class V>
    METHOD bool run(char *shared, const R &rules, Q load_query, K load_key, V load_value, i32 matrix, i32 row, i32 rows,
                    Visits visits) {
        row += warp / SPLITS * 16;
        uint4 queries[STEPS][2], next[ROUND / 64][STEPS + SPANS];
        const auto fetch = [&](i32 round) {
            UNROLL for (i32 i = 0; i < ROUND / 64; i++) UNROLL for (i32 j = 0; j < STEPS + SPANS; j++) {
                const i32 key = round * ROUND + 64 * i + 8 * warp + lane / 4;
                next[i][j] = j < STEPS ? load_key(key, j) : load_value(key, j - STEPS);
            }
        };
        UNROLL for (i32 i = 0; i < 2 * STEPS; i++) queries[i / 2][i % 2] =
            load_query(row + i % 2 * 8 + lane / 4, i / 2);
        if (visits.first < visits.end) fetch(visits.first);
        for (i32 round = visits.first; round < visits.end; round++) {
            Stage &stage = ((Stage *)shared)[round % STAGES];
            if (STAGES == 1) BARRIER();
            UNROLL for (i32 i = 0; i < ROUND / 64; i++) UNROLL for (i32 j = 0; j < STEPS + SPANS; j++) {
                const uint4 v = next[i][j];
                stage[8 * i + warp][j][lane] =
                    j < STEPS ? v : uint4{transposed(v.x), transposed(v.y), transposed(v.z), transposed(v.w)};
            }
            BARRIER();
            if (round + 1 < visits.end) fetch(round + 1);
            if (row < rows) take_round(stage, queries, rules, matrix, row, round * ROUND);
        }
        softmax.close();
        if (SPLITS > 1) join_teams(shared);
        UNROLL for (i32 span = 0; span < SPANS; span++) UNROLL for (i32 half = 0; half < 2; half++) {
            f32 run[8];
            UNROLL for (i32 i = 0; i < 8; i++) run[i] = sums[16 * span + i / 2 * 4 + 2 * half + i % 2];
            if (span % SPLITS == split)
                rules.finish(matrix, row + 8 * half + lane / 4, 32 * span + lane % 4 * 8, run, softmax.top[half],
                             softmax.total[half]);
        }
        return softmax.is_in_doubt(sums, row, rows);
    }
};
#endif
