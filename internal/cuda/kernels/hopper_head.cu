// The product and the softmax's sums in one kernel, so that logits never reach device memory.
// Each tile is reduced to Partials straight from registers. WORK says what else is done:
//
//     ENTROPY        fill Partials.dot
//     TOTAL          fill it with Σ u instead
//     EXPONENTIALS   keep exp(gain·(u − Row.guess)) in bfloat16: the gradient, up to a factor for each row
//     OFFSETS        keep log₂ e·gain·(u − the tile's largest) in float16, which cannot overflow
//     LOGITS         keep u itself in float32
//     DRAW           draw a token from each tile
//
// target: sm_90a
// variant WORK: 0 ENTROPY TOTAL EXPONENTIALS EXPONENTIALS|ENTROPY OFFSETS|ENTROPY OFFSETS|TOTAL LOGITS DRAW LOGITS|DRAW
// variant CAPPED: false true
// variant TRANSPOSED: false true
#include "draw.cuh"
#include "hopper_tiles.cuh"

enum { ENTROPY = 1, EXPONENTIALS = 2, OFFSETS = 4, DRAW = 8, TOTAL = 16, LOGITS = 32 };

DEVICE constexpr bool does(int work) { return (WORK) & work; }

// The tensor cores would idle while a tile is reduced. So half of its rows wait in spare registers,
// and are reduced behind the next tile's product, unless other work needs those registers.
constexpr bool HOLD_HALF = !CAPPED && !((WORK) & DRAW);

struct Fused {
    TensorMap x, w, kept;
    Sweep sweep;
    Partials partials;
    const Row* rows;
    const float* bias;
    double squash;
    i64 count, vocab, hidden;
    Draws draws;
    u64 keptPolicy;  // of the L2 cache
};

// Bias holds a tile's biases across a warp, with −Inf beyond the vocabulary.
struct Bias {
    float of[8];  // of[2i + c] belongs to column 64i + 2·lane + c

    DEVICE void load(const Fused& p, int token) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            int v = token + 64 * (i / 2) + 2 * (threadIdx.x % 32) + i % 2;
            of[i] = v >= (int)p.vocab ? -INF : p.bias ? p.bias[v] : 0.0f;
        }
    }

    DEVICE void addTo(float (&d)[128]) const {
#pragma unroll
        for (int j = 0; j < 32; j++) {
#pragma unroll
            for (int c = 0; c < 2; c++) {
                float bias = __shfl_sync(ALL_LANES, of[j / 8 * 2 + c], j % 8 * 4 + threadIdx.x % 4);
                d[4 * j + c] += bias;
                d[4 * j + 2 + c] += bias;
            }
        }
    }
};

// Strip is 8 rows of a tile, spread over a warp: u[2j + c] is row lane/4 and column 8j + 2·(lane%4) + c.
struct Strip {
    float u[64];
    Row row;
    int firstRow, token;
    float ref;

    DEVICE int r() const { return firstRow + threadIdx.x % 32 / 4; }

    DEVICE void take(const float (&d)[128], int half) {
#pragma unroll
        for (int i = 0; i < 64; i++) u[i] = d[i / 2 * 4 + 2 * half + i % 2];
    }

    DEVICE void findRefAndTarget(const Fused& p) {
        u32 column = row.target - token;
        if (column < TILE_COLUMNS && column / 2 % 4 == threadIdx.x % 4 && r() < (int)p.count) {
            float target = 0;
#pragma unroll
            for (int i = 0; i < 64; i++) target = column / 8 * 2 + column % 2 == i ? u[i] : target;
            p.partials.target[r()] = target;
        }
        float largest[4] = {u[0], u[1], u[2], u[3]};
#pragma unroll
        for (int i = 4; i < 64; i++) largest[i % 4] = fmaxf(largest[i % 4], u[i]);
        ref = quadReduce(fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3])), Larger());
    }

    // reduce offers to pause now and then, since only a few instructions fit behind a queued product.
    template <class F>
    DEVICE void reduce(const Fused& p, u32 out, F pause) {
        if (does(LOGITS)) keepLogits(p, 0, out);
        findRefAndTarget(p);
        float shift = shiftFor(ref), gain2 = row.gain * LOG2E, toGuess = fastExp2((ref - row.guess) * gain2);
        float sum = 0, dot = 0;
        int first = token + threadIdx.x % 4 * 2;
        Race race(does(DRAW) ? p.draws.choices[min(r(), (int)p.count - 1)] : Choice{}, p.draws.firstID, first, ref);
        u32 pairs[32];
#pragma unroll
        for (int j = 0; j < 32; j++) {
            // The shuffle changes no value. It keeps the assembler from moving the work ahead of the pause.
            if (j % 4 == 0 && pause()) shift = __shfl_xor_sync(ALL_LANES, shift, 1);
            float kept[2];
#pragma unroll
            for (int c = 0; c < 2; c++) {
                float log2e = (u[2 * j + c] - shift) * gain2, e = fastExp2(log2e);
                sum += e;
                if (does(ENTROPY)) dot = addDot(dot, e, log2e);
                if (does(TOTAL) && 8 * j + c < (int)p.vocab - first) dot += u[2 * j + c];
                if (does(DRAW)) race.enter(8 * j + c, u[2 * j + c], e);
                kept[c] = does(OFFSETS) ? log2e : e * toGuess;
            }
            if (does(OFFSETS)) pairs[j] = halfPair(kept[0], kept[1]);
            else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pairs[j]) : "f"(kept[1]), "f"(kept[0]));
        }
        pause();
        if (does(EXPONENTIALS | OFFSETS)) keep(p, pairs, out);
        if (does(LOGITS)) keepLogits(p, 1, out);

        sum = quadReduce(sum, Plus());
        if (does(ENTROPY | TOTAL)) dot = quadReduce(dot, Plus());
        Pick pick = race.pick();
        bool reports = does(DRAW) ? keyOf(pick) == quadReduce(keyOf(pick), Larger()) : threadIdx.x % 4 == 0;
        if (!reports || r() >= (int)p.count) return;
        i64 at = token / TILE_COLUMNS * p.partials.stride + r();
        p.partials.ref[at] = ref;
        p.partials.sum[at] = sum;
        if (does(ENTROPY | TOTAL)) p.partials.dot[at] = dot;
        if (does(DRAW)) p.draws.picks[at] = pick;
    }

    // send has fill write four boxes of 8 rows by 128 bytes to shared memory, and stores them side by side.
    template <class F>
    DEVICE void send(const Fused& p, u32 out, int column, int boxColumns, F fill) const {
        u32 lane = threadIdx.x % 32;
        if (lane == 0) waitForStores<0>();
        __syncwarp();  // the last boxes have left
        fill(lane);
        publishToCopyEngine();
        __syncwarp();  // the boxes are filled
        if (lane > 0 || firstRow >= (int)p.count) return;
#pragma unroll
        for (int box = 0; box < 4; box++)
            storeBox(p.kept, column + boxColumns * box, firstRow, out + box * 1024, p.keptPolicy);
        commitStores();
    }

    DEVICE void keep(const Fused& p, const u32 (&pairs)[32], u32 out) const {
        send(p, out, token, 64, [&](u32 lane) {
#pragma unroll
            for (int i = 0; i < 8; i++) {
                storeMatrices(out + i / 2 * 1024 + lane % 8 * 128 + ((i % 2 * 4 + lane / 8) ^ lane % 8) * 16,
                              pairs + 4 * i);
            }
        });
    }

    // keepLogits sends half of the strip. The first half leaves while the exponentials are taken.
    DEVICE void keepLogits(const Fused& p, int half, u32 out) const {
        send(p, out, token + 128 * half, 32, [&](u32 lane) {
#pragma unroll
            for (int j = 0; j < 16; j++) {
                u32 chunk = (j % 4 * 2 + lane % 4 / 2) ^ lane / 4;
                storePair(out + j / 4 * 1024 + lane / 4 * 128 + chunk * 16 + lane % 2 * 8, u[32 * half + 2 * j],
                          u[32 * half + 2 * j + 1]);
            }
        });
    }
};

DEVICE void consume(const Fused& p, Ring ring, int warp) {
    int count = p.count, hidden = p.hidden;

    // A draw is long work, so a few rows are spread over all the warps.
    int warpRows = does(DRAW) && count <= TILE_ROWS / 2 ? 8 : 16;
    auto never = [] { return false; };
    float d[128];
    Strip held = {};
    held.firstRow = count;
    Tiles tile;
    for (bool more = tile.take(p.sweep, ring); more;) {
        Product<TILE_COLUMNS, false, TRANSPOSED> product = {d, ring, warp, warpRows};
        product.step();
        if (HOLD_HALF) {
            held.reduce(p, ring.out(warp), [&] {
                if (product.k < hidden) product.step();
                return true;
            });
        }

        // All this finishes behind the product too.
        int firstRow = tile.row + warpRows * warp, token = tile.across * TILE_COLUMNS;
        int r = firstRow + threadIdx.x % 32 / 4;
        Row upper = p.rows[min(r, count - 1)], lower = p.rows[min(r + 8, count - 1)];
        bool biased = p.bias || token + TILE_COLUMNS > (int)p.vocab;
        Bias bias;
        if (biased) bias.load(p, token);
        more = tile.take(p.sweep, ring);

        product.finish(hidden);
        if (biased) bias.addTo(d);
        if (CAPPED && firstRow < count) {
#pragma unroll
            for (int i = 0; i < 128; i++) d[i] = capped(d[i], p.squash);
        }
        Strip strip;
        strip.row = upper, strip.firstRow = firstRow, strip.token = token;
        strip.take(d, 0);
        if (firstRow < count) strip.reduce(p, ring.out(warp), never);
        held.row = lower, held.firstRow = warpRows > 8 ? firstRow + 8 : count, held.token = token;
        held.take(d, 1);
        if (!HOLD_HALF && held.firstRow < count) held.reduce(p, ring.out(warp), never);
    }
    if (HOLD_HALF && held.firstRow < count) held.reduce(p, ring.out(warp), never);
}

KERNEL __launch_bounds__(THREADS, 1) fused(const __grid_constant__ Fused p) {
    const int rows = min((int)p.count, TILE_ROWS);
    takeRoles([&](Ring ring) { loadTiles<false, TRANSPOSED>(ring, p.sweep, p.x, p.w, p.hidden, rows); },
              [&](Ring ring, int warp) { consume(p, ring, warp); });
}
