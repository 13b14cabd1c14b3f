// The product and the softmax's sums in one kernel, so that logits never reach device memory.
//
// Each block stays on its multiprocessor and takes tiles of 128 rows and 256 tokens. One thread
// loads operands into a ring of stages. Two warpgroups multiply 64 rows each, and reduce their sums
// to Partials straight from registers. The two blocks of a cluster take the same tokens, and each
// loads half of those weights for both.
//
// For training, the kernel also keeps 16 bits for each logit:
//
//     EXPONENTIALS   exp(gain·(u − Row.guess)) in bfloat16: the gradient, up to a factor for each row
//     OFFSETS        log₂ e·gain·(u − the tile's largest) in float16, which cannot overflow
//
// target: sm_90a
// variant KEEP: NOTHING EXPONENTIALS OFFSETS
// variant CAPPED: false true
// variant ENTROPY: false true
// variant TRANSPOSED: false true
#include "head.cuh"
#include "hopper.cuh"

enum { NOTHING, EXPONENTIALS, OFFSETS };

constexpr int TILE_ROWS = 128, DEPTH = 64, STAGES = 4;
constexpr int CONSUMER_WARPS = 8, THREADS = 32 * CONSUMER_WARPS + 128;
constexpr int X_BYTES = TILE_ROWS * DEPTH * 2, W_BYTES = TILE_COLUMNS * DEPTH * 2, STAGE_BYTES = X_BYTES + W_BYTES;

// A box is at most 64 elements wide, so transposed weights come in narrower ones.
constexpr int W_BOXES = TRANSPOSED ? 4 : 2, W_BOX_BYTES = W_BYTES / W_BOXES;

// Each warp has two boxes of 16 rows by 64 tokens, to fill one while the other is stored.
constexpr int OUT_BOX_BYTES = 16 * 64 * 2, OUT_BYTES = CONSUMER_WARPS * 2 * OUT_BOX_BYTES;

struct Fused {
    TensorMap x, w, kept;
    Partials partials;
    const Row* rows;
    const float* bias;
    double squash;
    i64 count, vocab, hidden;
    i64 band;  // how many rows sweep the vocabulary together: as many as stay in the L2 cache
};

// Ring walks the stages. A stage is full once loaded, and empty once the cluster's warps have all multiplied it.
struct Ring {
    u32 base, stage = 0, parity = 0;

    DEVICE u32 x() const { return base + stage * STAGE_BYTES; }
    DEVICE u32 w() const { return x() + X_BYTES; }
    DEVICE u32 out() const { return base + STAGES * STAGE_BYTES; }
    DEVICE u32 full() const { return out() + OUT_BYTES + 16 * stage; }
    DEVICE u32 empty() const { return full() + 8; }

    DEVICE void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
};

// Tiles deals the tiles out to the clusters: band by band, and down the rows before along the tokens.
struct Tiles {
    int height, down, across, band, next;
    int row, token;  // where this block's tile starts

    DEVICE Tiles(const Fused& p)
        : height(TILE_ROWS * clusterSize()),
          down(((int)p.count + height - 1) / height),
          across(((int)p.vocab + TILE_COLUMNS - 1) / TILE_COLUMNS),
          band(min(max((int)p.band / height, 1), down)),
          next(blockIdx.x / clusterSize()) {}

    DEVICE bool take() {
        if (next >= down * across) return false;
        int top = next / (band * across) * band, within = next - top * across, tall = min(band, down - top);
        row = (top + within % tall) * height + TILE_ROWS * rankInCluster();
        token = within / tall * TILE_COLUMNS;
        next += gridDim.x / clusterSize();
        return true;
    }
};

DEVICE void produce(const Fused& p, Ring ring) {
    for (Tiles tile(p); tile.take();) {
        for (int h = 0; h < (int)p.hidden; h += DEPTH, ring.advance()) {
            waitFor(ring.empty(), ring.parity ^ 1);
            arriveExpecting(ring.full(), STAGE_BYTES);
            loadBox(ring.x(), p.x, h, tile.row, ring.full());
            for (int box = rankInCluster(); box < W_BOXES; box += clusterSize()) {
                int token = tile.token + box * (TILE_COLUMNS / W_BOXES);
                int column = TRANSPOSED ? token : h, row = TRANSPOSED ? h : token;
                if (clusterSize() == 1) loadBox(ring.w() + box * W_BOX_BYTES, p.w, column, row, ring.full());
                else loadBoxForPair(ring.w() + box * W_BOX_BYTES, p.w, column, row, ring.full());
            }
        }
    }
}

DEVICE void multiplyTile(float (&u)[128], Ring& ring, int hidden, int warpgroup) {
    u32 lane = threadIdx.x % 32, previous = 0;
#pragma unroll 1
    for (int h = 0; h < hidden; h += DEPTH, ring.advance()) {
        waitFor(ring.full(), ring.parity);
        u64 x = describe(ring.x() + warpgroup * (X_BYTES / 2), 16), w = describe(ring.w(), TRANSPOSED ? W_BOX_BYTES : 16);
        beginProducts();
#pragma unroll
        for (int k = 0; k < DEPTH / 16; k++) {
            // A descriptor counts in 16 bytes. The next 16 terms lie 32 bytes on or, transposed, 16 rows down.
            multiply<TRANSPOSED>(u, x + 2 * k, w + (TRANSPOSED ? 128 : 2) * k, h + k);
        }
        commitProducts();
        waitForProducts<1>();
        if (h > 0 && lane < clusterSize()) arriveAt(previous, lane);
        previous = ring.empty();
    }
    waitForProducts<0>();
    if (lane < clusterSize()) arriveAt(previous, lane);
    pin(u);
}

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

    DEVICE void addTo(float (&u)[128]) const {
#pragma unroll
        for (int j = 0; j < 32; j++) {
#pragma unroll
            for (int c = 0; c < 2; c++) {
                float bias = __shfl_sync(ALL_LANES, of[j / 8 * 2 + c], j % 8 * 4 + threadIdx.x % 4);
                u[4 * j + c] += bias;
                u[4 * j + 2 + c] += bias;
            }
        }
    }
};

// Four neighbouring lanes share a row.
template <class Op>
DEVICE float quadReduce(float x, Op op) {
    x = op(x, __shfl_xor_sync(ALL_LANES, x, 1));
    return op(x, __shfl_xor_sync(ALL_LANES, x, 2));
}

// RowSums reduces the half h of a thread's sums, which belongs to one row.
template <int h>
struct RowSums {
    Row row;
    int r;
    float ref, shift, gain2, toGuess, sum, dot;

    DEVICE RowSums(const Fused& p, int firstRow) : r(firstRow + 8 * h + threadIdx.x % 32 / 4) {
        row = p.rows[min(r, (int)p.count - 1)];
    }

    DEVICE void begin(const Fused& p, const float (&u)[128], int token) {
        u32 column = row.target - token;
        if (column < TILE_COLUMNS && column / 2 % 4 == threadIdx.x % 4 && r < (int)p.count) {
            float target = 0;
#pragma unroll
            for (int i = 0; i < 64; i++) target = column / 8 * 2 + column % 2 == i ? u[i / 2 * 4 + 2 * h + i % 2] : target;
            p.partials.target[r] = target;
        }
        float even = u[2 * h], odd = u[2 * h + 1];
#pragma unroll
        for (int j = 1; j < 32; j++) even = fmaxf(even, u[4 * j + 2 * h]), odd = fmaxf(odd, u[4 * j + 2 * h + 1]);
        ref = quadReduce(fmaxf(even, odd), Larger());
        shift = shiftFor(ref);
        gain2 = row.gain * LOG2E;
        toGuess = fastExp2((ref - row.guess) * gain2);
        sum = dot = 0;
    }

    // add takes in the pair of columns j, and returns what is kept of them.
    DEVICE u32 add(const float (&u)[128], int j) {
        float kept[2];
#pragma unroll
        for (int c = 0; c < 2; c++) {
            float log2e = (u[4 * j + 2 * h + c] - shift) * gain2, e = fastExp2(log2e);
            sum += e;
            if (ENTROPY) dot = addDot(dot, e, log2e);
            kept[c] = KEEP == OFFSETS ? log2e : e * toGuess;
        }
        u32 pair;
        if (KEEP == OFFSETS) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(kept[1]), "f"(kept[0]));
        else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(kept[1]), "f"(kept[0]));
        return pair;
    }

    DEVICE void end(const Fused& p, int token) {
        sum = quadReduce(sum, Plus());
        if (ENTROPY) dot = quadReduce(dot, Plus());
        if (threadIdx.x % 4 > 0 || r >= (int)p.count) return;
        i64 at = token / TILE_COLUMNS * p.partials.stride + r;
        p.partials.ref[at] = ref;
        p.partials.sum[at] = sum;
        if (ENTROPY) p.partials.dot[at] = dot;
    }
};

// addAndKeep sends each 64 columns of the warp's 16 rows out through shared memory.
DEVICE void addAndKeep(const Fused& p, const float (&u)[128], RowSums<0>& upper, RowSums<1>& lower, u32 boxes, int row, int token) {
    u32 lane = threadIdx.x % 32;
#pragma unroll
    for (int box = 0; box < TILE_COLUMNS / 64; box++) {
        u32 pairs[4][4], out = boxes + box % 2 * OUT_BOX_BYTES;
#pragma unroll
        for (int j = 0; j < 8; j++) {
            pairs[j / 2][j % 2 * 2] = upper.add(u, 8 * box + j);
            pairs[j / 2][j % 2 * 2 + 1] = lower.add(u, 8 * box + j);
        }
        if (KEEP == NOTHING) continue;
        if (lane == 0) waitForStores<1>();
        __syncwarp();  // the store before last has left this box
#pragma unroll
        for (int i = 0; i < 4; i++) storeMatrices(out + lane % 16 * 128 + ((2 * i + lane / 16) ^ lane % 8) * 16, pairs[i]);
        publishToCopyEngine();
        __syncwarp();  // the box is filled
        if (lane == 0) storeBox(p.kept, token + 64 * box, row, out);
    }
}

DEVICE void consume(const Fused& p, Ring ring, int warp) {
    float u[128];
    for (Tiles tile(p); tile.take();) {
        // These loads finish behind the product.
        int row = tile.row + 16 * warp;
        RowSums<0> upper(p, row);
        RowSums<1> lower(p, row);
        bool biased = p.bias || tile.token + TILE_COLUMNS > (int)p.vocab;
        Bias bias;
        if (biased) bias.load(p, tile.token);

        multiplyTile(u, ring, p.hidden, warp / 4);
        if (row >= (int)p.count) continue;

        if (biased) bias.addTo(u);
        if (CAPPED) {
#pragma unroll
            for (int i = 0; i < 128; i++) u[i] = capped(u[i], p.squash);
        }
        upper.begin(p, u, tile.token);
        lower.begin(p, u, tile.token);
        addAndKeep(p, u, upper, lower, ring.out() + warp * 2 * OUT_BOX_BYTES, row, tile.token);
        upper.end(p, tile.token);
        lower.end(p, tile.token);
    }
    if (KEEP != NOTHING) waitForStores<0>();
}

KERNEL __launch_bounds__(THREADS, 1) fused(const __grid_constant__ Fused p) {
    extern __shared__ char shared[];
    Ring ring = {((u32)__cvta_generic_to_shared(shared) + 1023) & ~1023u};  // the swizzle repeats every 1024 bytes
    if (threadIdx.x == 0) {
        for (Ring r = ring; r.parity == 0; r.advance()) {
            initBarrier(r.full(), 1);
            initBarrier(r.empty(), CONSUMER_WARPS * clusterSize());
        }
        publishBarriers();
    }
    __syncthreads();
    syncCluster();  // no block signals the other's barriers before they exist

    // The shuffle tells the compiler that the value is the same across the warp.
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    if (warp >= CONSUMER_WARPS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 32 * CONSUMER_WARPS) produce(p, ring);
        __syncwarp();
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        consume(p, ring, warp);
    }
    syncCluster();  // nor after they are gone
}
