// MatMul in bfloat16 on Hopper, for operands whose rows start on 16 bytes. A is not transposed.
//
// A block computes one tile. Each warpgroup sums up to 64 of its rows, and two more warps load A and B
// into a ring of stages. The launcher chooses the rows and the stages: with few rows, the tiles are
// small so that every multiprocessor reads some of B. A recording does not write B, so its loads start
// while the kernels before this one are still running.
//
// target: sm_90a
// variant COLUMNS: 16 32 64 128 256
// variant TRANS_B: 0 1
#include "hopper.cuh"
#include "matmul.cuh"

constexpr int DEPTH = 64, ROW_BYTES = DEPTH * sizeof(bf16), MAX_STAGES = 32;

// B is stored as [N,K] and comes in one box, or as [K,N] and comes in boxes of 64 columns.
constexpr int B_BOXES = TRANS_B ? 1 : (COLUMNS + 63) / 64, B_BOX_BYTES = (TRANS_B ? COLUMNS : 64) * ROW_BYTES;

struct Tiled {
    TensorMap a, b;
    Product product;
    i64 rows;  // of a tile: a multiple of 8 up to 64, or 128
    i64 stages;
    i64 ahead;  // terms of B to bring into L2 at the start
};

#define NAMES_16 "%2, %3, %4, %5, %6, %7, %8, %9"
#define NAMES_32 NAMES_16 ", %10, %11, %12, %13, %14, %15, %16, %17"
#define NAMES_64 NAMES_32 ", %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33"
#define NAMES_128 NAMES_64 \
    ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49" \
    ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define NAMES_256 NAMES_128 \
    ", %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81" \
    ", %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97" \
    ", %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113" \
    ", %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129"
#define SUMS_OF_16(i) FOUR(i), FOUR(i + 4)
#define SUMS_OF_32(i) SIXTEEN(i)
#define SUMS_OF_64(i) SIXTEEN(i), SIXTEEN(i + 16)
#define SUMS_OF_128(i) SUMS_OF_64(i), SUMS_OF_64(i + 32)
#define SUMS_OF_256(i) SUMS_OF_128(i), SUMS_OF_128(i + 64)
#define WGMMA(n, transposedB) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" NAMES_##n "}, %0, %1, 1, 1, 1, 0, " #transposedB ";" \
                 : "+l"(a), "+l"(b), SUMS_OF_##n(0))
#define WGMMA_OF(n, transposedB) WGMMA(n, transposedB)

// addProduct starts d += a[64,16]·b[16,COLUMNS], with d laid out as for multiply in hopper.cuh.
DEVICE void addProduct(float (&d)[COLUMNS / 2], u64 a, u64 b) {
    if (TRANS_B) WGMMA_OF(COLUMNS, 0);
    else WGMMA_OF(COLUMNS, 1);
}

// Ring walks the stages. A stage is full once both operands have come, and empty once every warp has
// multiplied it. All of A's stages come first: a warpgroup always reads 64 rows, and where the tile has
// fewer it reads on into other stages, for sums that nobody uses.
struct Ring {
    u32 base, barriers, aBytes, stages;
    u32 stage = 0, parity = 0;

    DEVICE u32 a() const { return base + stage * aBytes; }
    DEVICE u32 b() const { return base + stages * aBytes + stage * B_BOXES * B_BOX_BYTES; }
    DEVICE u32 full() const { return barriers + 16 * stage; }
    DEVICE u32 empty() const { return full() + 8; }

    DEVICE void advance() {
        if (++stage == stages) stage = 0, parity ^= 1;
    }
};

DEVICE void loadA(const Tiled& p, Ring ring, Place place) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&p.a));
    if (p.product.bias) prefetch(p.product.bias + place.column);
    awaitPrevious();
    for (int k = 0; k < (int)p.product.k; k += DEPTH, ring.advance()) {
        waitFor(ring.empty(), ring.parity ^ 1);
        arriveExpecting(ring.full(), ring.aBytes);
        loadBox(ring.a(), p.a, k, place.row, ring.full());
    }
}

DEVICE int2 boxOfB(Place place, int k, int box) { return TRANS_B ? make_int2(k, place.column) : make_int2(place.column + 64 * box, k); }

DEVICE void prefetchB(const Tiled& p, Place place, int from) {
    for (int k = from; k < (int)p.ahead; k += DEPTH)
        for (int box = 0; box < B_BOXES; box++) {
            const int2 at = boxOfB(place, k, box);
            asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&p.b), "r"(at.x), "r"(at.y));
        }
}

DEVICE void loadB(const Tiled& p, Ring ring, Place place) {
    for (int k = 0; k < (int)p.product.k; k += DEPTH, ring.advance()) {
        if (k == ring.stages * DEPTH && place.row == 0) prefetchB(p, place, k);
        waitFor(ring.empty(), ring.parity ^ 1);
        arriveExpecting(ring.full(), B_BOXES * B_BOX_BYTES);
        for (int box = 0; box < B_BOXES; box++) {
            const int2 at = boxOfB(place, k, box);
            loadBox(ring.b() + box * B_BOX_BYTES, p.b, at.x, at.y, ring.full());
        }
    }
}

DEVICE void sumTile(float (&d)[COLUMNS / 2], Ring ring, int group, int depth) {
    u32 lastEmpty = 0;
    for (int k = 0; k < depth; k += DEPTH, ring.advance()) {
        const u64 a = describe(ring.a() + group * 64 * ROW_BYTES, 16, 1024), b = describe(ring.b(), TRANS_B ? 16 : B_BOX_BYTES, 1024);
        waitFor(ring.full(), ring.parity);
        beginProducts();
        // A descriptor counts in 16 bytes. The next 16 terms lie 32 bytes on or, in B as [K,N], 16 rows down.
#pragma unroll
        for (int i = 0; i < DEPTH / 16; i++) addProduct(d, a + 2 * i, b + (TRANS_B ? 2 : 128) * i);
        commitProducts();
        waitForProducts<1>();
        if (k > 0 && threadIdx.x % 32 == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(lastEmpty) : "memory");
        lastEmpty = ring.empty();
    }
    waitForProducts<0>();
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; i++) asm volatile("" : "+f"(d[i])::"memory");  // not to be read before the wait
}

DEVICE void syncWarpgroups(int threads) { asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory"); }

KERNEL __launch_bounds__(2 * 128 + 64, COLUMNS > 128 ? 1 : 2) multiplyTiles(const __grid_constant__ Tiled p) {
    __shared__ u64 barriers[2 * MAX_STAGES];
    extern __shared__ char shared[];
    allowNext();
    const u32 unaligned = __cvta_generic_to_shared(shared), base = (unaligned + 1023) & ~1023u;  // the swizzle repeats every 1024 bytes
    const int rows = p.rows, summing = blockDim.x - 64;
    Ring ring = {base, (u32)__cvta_generic_to_shared(barriers), (u32)rows * ROW_BYTES, (u32)p.stages};
    if (threadIdx.x < ring.stages) {
        initBarrier(ring.full() + 16 * threadIdx.x, 2);
        initBarrier(ring.empty() + 16 * threadIdx.x, summing / 32);
        publishBarriers();
    }
    __syncthreads();  // no thread uses the barriers before they exist

    // The shuffle tells the compiler that the value is the same across the warp.
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    Place place(p.product, rows, COLUMNS);
    if (warp >= summing / 32) {
        if (lane == 0 && warp % 2 == 0) loadA(p, ring, place);
        if (lane == 0 && warp % 2 == 1) loadB(p, ring, place);
        return;
    }

    float d[COLUMNS / 2] = {};
    awaitPrevious();
    sumTile(d, ring, warp / 4, p.product.k);
    syncWarpgroups(summing);  // the sums take the place of the stages
    SumRow<COLUMNS>* sums = (SumRow<COLUMNS>*)(shared + (base - unaligned));
#pragma unroll
    for (int i = 0; i < COLUMNS / 4; i++) {
        const int row = 16 * warp + i % 2 * 8 + lane / 4;
        if (row < rows) *(float2*)&sums[row][i / 2 * 8 + lane % 4 * 2] = {d[2 * i], d[2 * i + 1]};
    }
    syncWarpgroups(summing);  // each thread finishes what others have summed
    place.row += warp / 4 * 64;
    finishTile<COLUMNS, 128>(p.product, sums + warp / 4 * 64, place, min(rows, 64), threadIdx.x % 128);
}
