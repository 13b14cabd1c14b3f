// Rows of one head in shared memory, laid out as wgmma reads them: in boxes of 64 columns, in which every eight
// rows are swizzled. Hopper's copy engine keeps several times as many bytes in flight as the lanes can, but
// takes only pieces that are whole or empty.
#pragma once
#include "attention_sources.cuh"
#include "hopper.cuh"

constexpr int BOX_COLUMNS = 64, BOX_ROW_BYTES = 128, BOXES = (DIM + BOX_COLUMNS - 1) / BOX_COLUMNS;

// Boxed is ROWS rows, at an address in shared memory.
template <int ROWS>
struct Boxed {
    static constexpr int BOX_BYTES = ROWS * BOX_ROW_BYTES, BYTES = BOXES * BOX_BYTES;
    u32 start;

    DEVICE bf16* at(u32 row, u32 column) const {
        const u32 inRow = (column / 8 ^ row) % 8 * 16;
        return (bf16*)__cvta_shared_to_generic(start + column / BOX_COLUMNS * BOX_BYTES + row * BOX_ROW_BYTES + inRow);
    }
};

// The swizzle repeats every 1024 bytes.
template <class Layout>
DEVICE Layout& boxedMemory() {
    extern __shared__ __align__(1024) uint4 boxedShared[];
    return *(Layout*)boxedShared;
}

// uniform tells the compiler that a value is the same across the warp.
DEVICE int uniform(int x) { return __shfl_sync(ALL_LANES, x, 0); }

// loadPiece has the copy engine bring a box of a piece. It reads zeros outside its map, which has boxes of 16 rows.
DEVICE void loadPiece(u32 to, const TensorMap& map, const Piece<PackedSource>& piece, int column, u32 barrier) {
    loadBox(to, map, piece.source.head * DIM + column, piece.place, barrier);
}

// The map of a cache is [page][key-value head, keys or values, slot][dim].
DEVICE void loadPiece(u32 to, const TensorMap& map, const Piece<PagedSource>& piece, int column, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];"
                 ::"r"(to), "l"(&map), "r"(column), "r"(piece.source.part * PAGE), "r"(piece.place), "r"(barrier)
                 : "memory");
}

template <int ROWS, class Source>
DEVICE void loadBoxes(Boxed<ROWS> tile, int row, const TensorMap& map, const Piece<Source>& piece, u32 barrier) {
#pragma unroll
    for (int box = 0; box < BOXES; box++)
        loadPiece(tile.start + box * tile.BOX_BYTES + row * BOX_ROW_BYTES, map, piece, box * BOX_COLUMNS, barrier);
}

constexpr int PIECE_BYTES = Boxed<PAGE>::BYTES;

// trackCopies makes a barrier wait for the copies that this lane has started, beside its arrivals.
DEVICE void trackCopies(u32 barrier) {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

// arriveAfterCopies makes this lane's arrival once the copies that it has started have landed.
DEVICE void arriveAfterCopies(u32 barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

DEVICE void arrive(u32 barrier) {
    asm volatile("{\n.reg .b64 state;\nmbarrier.arrive.shared.b64 state, [%0];\n}" ::"r"(barrier) : "memory");
}

// syncRole is a barrier for the four warps of one role.
DEVICE void syncRole() { asm volatile("bar.sync 1, %0;" ::"n"(TILE_THREADS) : "memory"); }

// Ring is one role's way through stages of shared memory. Each has a barrier for being full, and then one
// for being empty.
struct Ring {
    u32 start, bytes, stages, barriers;
    u32 stage = 0, parity = 0;

    // Slot is a stage that a role has waited for.
    struct Slot {
        u32 stage, start, full;

        template <int ROWS>
        DEVICE Boxed<ROWS> tile(int i = 0) const { return {start + i * Boxed<ROWS>::BYTES}; }

        // Every thread that has taken a full slot releases it.
        DEVICE void release() const { arrive(full + 8); }
    };

    DEVICE Slot takeFull() { return take(0, parity); }
    DEVICE Slot takeEmpty() { return take(8, parity ^ 1); }

    DEVICE Slot take(u32 which, u32 phase) {
        const Slot slot = {stage, start + stage * bytes, barriers + 16 * stage};
#if __CUDA_ARCH__ >= 900
        waitFor(slot.full + which, phase);
#else
        asm volatile("{\n.reg .pred done;\n"
                     "AGAIN: mbarrier.test_wait.parity.shared.b64 done, [%0], %1;\n"
                     "@!done bra AGAIN;\n}" ::"r"(slot.full + which), "r"(phase) : "memory");
#endif
        stage = stage + 1 == stages ? 0 : stage + 1;
        parity ^= stage == 0;
        return slot;
    }
};

typedef Ring::Slot Slot;

constexpr int MOST_STAGES = 8;

// openBarriers makes those of so many stages, which so many arrivals fill, and so many empty.
DEVICE void openBarriers(u64 (*barriers)[2], int stages, int filling, int emptying) {
    if (threadIdx.x < stages) {
        initBarrier(sharedAddress(&barriers[threadIdx.x][0]), filling);
        initBarrier(sharedAddress(&barriers[threadIdx.x][1]), emptying);
#if __CUDA_ARCH__ >= 900
        publishBarriers();
#endif
    }
    __syncthreads();  // no thread uses the barriers before they exist
}
