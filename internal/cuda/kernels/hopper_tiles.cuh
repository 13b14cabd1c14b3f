// The frame of a product on Hopper.
//
// Each block stays on its multiprocessor and takes tiles of 128 rows and up to 256 columns. One thread
// loads operands into a ring of stages, and two warpgroups multiply 64 rows each. The two blocks of a
// cluster take the same columns, and each loads half of that operand for both.
#pragma once
#include "head.cuh"
#include "hopper.cuh"

constexpr int TILE_ROWS = 128, DEPTH = 64, STAGES = 4;
constexpr int CONSUMER_WARPS = 8, THREADS = 32 * CONSUMER_WARPS + 128;
constexpr int A_BYTES = TILE_ROWS * DEPTH * 2, B_BYTES = TILE_COLUMNS * DEPTH * 2, STAGE_BYTES = A_BYTES + B_BYTES;

// Results leave through this much shared memory for each warp.
constexpr int OUT_BYTES = 4096;

// The numbers of tiles pass through this many slots. Loads are at most STAGES tiles ahead of any reader.
constexpr int SLOTS = 2 * STAGES;

// Ring walks the stages. A stage is full once loaded, and empty once the cluster's warps have all multiplied it.
struct Ring {
    u32 base, stage = 0, parity = 0;

    DEVICE u32 a() const { return base + stage * STAGE_BYTES; }
    DEVICE u32 b() const { return a() + A_BYTES; }
    DEVICE u32 out(int warp) const { return base + STAGES * STAGE_BYTES + warp * OUT_BYTES; }
    DEVICE u32 full() const { return out(CONSUMER_WARPS) + 16 * stage; }
    DEVICE u32 empty() const { return full() + 8; }
    DEVICE u32 slot(u32 n) const { return out(CONSUMER_WARPS) + 16 * (STAGES + n % SLOTS); }

    DEVICE void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
};

// Sweep is an order of tiles. A band of one operand stays in the L2 cache while the other streams past it.
struct Sweep {
    i64 down, across;  // in clusters' worth of rows, and in tiles
    i64 band;
    i64 bandOfColumns;  // the band is that many tiles across, and not down
    u64 policy;         // 0, or that of the L2 cache for the lines of B
};

// Tiles gives a cluster its tiles: one by its own number, and then first come, first served. With fixed
// shares, a product that waits for memory runs at the pace of its slowest cluster.
struct Tiles {
    u32 taken = 0;
    int row, across;  // this block's first row, and its column in tiles

    DEVICE bool take(const Sweep& s, const Ring& ring) {
        int next = taken == 0 ? blockIdx.x / clusterSize() : receive(ring.slot(taken - 1), (taken - 1) / SLOTS % 2);
        taken++;
        int staying = s.bandOfColumns ? s.across : s.down, streaming = s.bandOfColumns ? s.down : s.across;
        int band = s.band;
        if (next >= staying * streaming) return false;
        int start = next / (band * streaming) * band, within = next - start * streaming;
        int size = min(band, staying - start);
        int i = start + within % size, j = within / size;
        row = ((s.bandOfColumns ? j : i) * clusterSize() + rankInCluster()) * TILE_ROWS;
        across = s.bandOfColumns ? i : j;
        return true;
    }
};

// An operand is stored as [rows or columns, depth], in boxes of 128 by 64, or else is transposed, in boxes of 64 by 64.
template <bool transposed>
struct Operand {
    static constexpr int SPAN = transposed ? 64 : 128, BOX_BYTES = SPAN * DEPTH * 2;

    DEVICE static void load(u32 dst, const TensorMap& map, int first, int box, int k, u32 barrier, bool forPair = false,
                            u64 policy = 0) {
        int column = transposed ? first + box * SPAN : k, row = transposed ? k : first + box * SPAN;
        if (forPair) loadBoxForPair(dst + box * BOX_BYTES, map, column, row, barrier);
        else if (policy) loadBox(dst + box * BOX_BYTES, map, column, row, barrier, policy);
        else loadBox(dst + box * BOX_BYTES, map, column, row, barrier);
    }

    // A descriptor counts in 16 bytes. The next 16 terms lie 32 bytes on or, transposed, 16 rows down.
    DEVICE static u64 slice(u32 address, int i, u32 nextGroup = 1024) {
        return describe(address, transposed ? BOX_BYTES : 16, nextGroup) + (transposed ? 128 : 2) * i;
    }
};

// Each tile draws one ticket, and the last one winds the count back to 0 for the next launch.
__device__ u32 tickets;

// loadTiles is the work of the loading thread. The copy engine is slow to fill absent rows with zeros, so a short
// A has a box of only aRows. The tile's other rows then hold whatever was there, and their sums mean nothing.
template <bool transposedA, bool transposedB>
DEVICE void loadTiles(Ring ring, const Sweep& sweep, const TensorMap& a, const TensorMap& b, int depth,
                      int aRows = TILE_ROWS) {
    typedef Operand<transposedA> A;
    typedef Operand<transposedB> B;
    for (Tiles tile; tile.take(sweep, ring);) {
        u32 ticket = rankInCluster() == 0 ? atomicInc(&tickets, (u32)sweep.down * (u32)sweep.across - 1) : 0;
        for (int k = 0; k < depth; k += DEPTH, ring.advance()) {
            waitFor(ring.empty(), ring.parity ^ 1);
            arriveExpecting(ring.full(), aRows * DEPTH * 2 + B_BYTES);
            for (int box = 0; box < TILE_ROWS / A::SPAN; box++) A::load(ring.a(), a, tile.row, box, k, ring.full());
            for (int box = rankInCluster(); box < TILE_COLUMNS / B::SPAN; box += clusterSize()) {
                B::load(ring.b(), b, tile.across * TILE_COLUMNS, box, k, ring.full(), clusterSize() > 1, sweep.policy);
            }
            // By the third stage the ticket has come, and none of this tile's stages has had to be emptied.
            if (rankInCluster() > 0 || k != min(2, (depth - 1) / DEPTH) * DEPTH) continue;
            u32 next = gridDim.x / clusterSize() + ticket;
            post(ring.slot(tile.taken - 1), next);
            if (clusterSize() > 1) postToSecond(ring.slot(tile.taken - 1), next);
        }
    }
}

// Product multiplies one tile into d. Between its calls the tensor cores are still at work, and d is theirs.
template <int width, bool transposedA, bool transposedB>
struct Product {
    float (&d)[128];
    Ring& ring;
    int warp;
    int warpRows = 16;  // with 8, the tile has 64 rows, and the lower half of each warp's sums means nothing
    int k = 0;
    u32 lastEmpty = 0;

    DEVICE void step() {
        waitFor(ring.full(), ring.parity);
        beginProducts();
#pragma unroll
        for (int i = 0; i < DEPTH / 16; i++) {
            u64 a = Operand<transposedA>::slice(ring.a() + warp / 4 * 4 * warpRows * 128, i, warpRows * 64);
            multiply<width, transposedA, transposedB>(d, a, Operand<transposedB>::slice(ring.b(), i), i > 0 || k > 0);
        }
        commitProducts();
        waitForProducts<1>();
        if (k > 0) release();
        lastEmpty = ring.empty();
        ring.advance();
        k += DEPTH;
    }

    DEVICE void stepTo(int depth) {
#pragma unroll 1
        while (k < depth) step();
    }

    DEVICE void finish(int depth) {
        stepTo(depth);
        waitForProducts<0>();
        release();
        pin(d);
    }

    DEVICE void release() const {
        if (threadIdx.x % 32 < clusterSize()) arriveAt(lastEmpty, threadIdx.x % 32);
    }
};

// takeRoles is the body of a kernel: one thread runs produce(ring), and eight warps consume(ring, warp).
template <class Produce, class Consume>
DEVICE void takeRoles(Produce produce, Consume consume) {
    extern __shared__ char shared[];
    Ring ring = {((u32)__cvta_generic_to_shared(shared) + 1023) & ~1023u};  // the swizzle repeats every 1024 bytes
    if (threadIdx.x == 0) {
        for (Ring r = ring; r.parity == 0; r.advance()) {
            initBarrier(r.full(), 1);
            initBarrier(r.empty(), CONSUMER_WARPS * clusterSize());
        }
        for (int n = 0; n < SLOTS; n++) initBarrier(ring.slot(n), 1);
        publishBarriers();
    }
    __syncthreads();
    syncCluster();  // no block signals the other's barriers before they exist

    // The shuffle tells the compiler that the value is the same across the warp.
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    if (warp >= CONSUMER_WARPS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
        if (threadIdx.x == 32 * CONSUMER_WARPS) produce(ring);
        __syncwarp();
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
        consume(ring, warp);
        waitForStores<0>();
    }
    syncCluster();  // nor after they are gone
}
