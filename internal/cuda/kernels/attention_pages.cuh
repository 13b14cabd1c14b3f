// How the kernels of attention_decode.cuh bring pages of the cache into shared memory.
#pragma once
#include "hopper.cuh"

constexpr int QUERIES = 8;  // for each block: the upper half of a fragment

// Decoding is the block's shared memory, and a Worker for each working warp follows it. The launcher's
// decodeShared repeats their sizes.
struct alignas(128) Decoding {
    TileRow queries[16], key, value;
};

struct alignas(128) Worker {
    Tile tiles[2];  // keys and values
    float sums[QUERIES][DIM + 8];
    Part parts[QUERIES];
    u64 barriers[2];
};

struct Decode {
    TensorMap pages;  // the cache as [page][key-value head, keys or values, slot][dim], in boxes of padded rows
    Attention attention;
    i64 workers;
};

// Pages is where a tile's positions lie in the cache: lane i has page i%4.
struct Pages {
    int page, count;

    DEVICE Pages(const History<bf16>& history, int tile, int position)
        : page(history.pages[min(tile * (TILE / PAGE) + laneIndex() % 4, position / PAGE)]),
          count(min(TILE / PAGE, position / PAGE + 1 - tile * (TILE / PAGE))) {}
};

// A fetcher copies whole pages of keys (0) or values (1) for a warp, and waits for the older of its two
// copies. What the pages hold from the new position on is never used.
struct LaneFetcher {
    const Attention& p;
    Worker& own;
    int kvHead;

    DEVICE LaneFetcher(const Decode& p, Worker& own, int kvHead) : p(p.attention), own(own), kvHead(kvHead) {}

    DEVICE void open() const {}

    DEVICE void fetch(int which, const Pages& pages) const {
        __syncwarp();  // every lane has finished with the tile
#pragma unroll
        for (int i = 0; i < TILE / PAGE; i++) {
            const bf16* from = p.cache.at<bf16>(__shfl_sync(ALL_LANES, pages.page, i), (2 * kvHead + which) * PAGE * DIM + laneIndex() * 8);
            if (i >= pages.count) break;
#pragma unroll
            for (int step = 0; step < DIM / 16; step++) {
                const u32 piece = step * 32 + threadIdx.x % 32;
                copyAsync<16>(&own.tiles[which][i * PAGE][0] + piece * 8 + piece / (DIM / 8) * 8, from + step * 256, 16);
            }
        }
        commitCopies();
    }

    DEVICE void await(int, int) const {
        awaitOwnCopies<1>();
        __syncwarp();  // the other lanes' pieces have come too
    }
};

// Hopper's copy engine keeps several times as many bytes in flight as the lanes can.
struct EngineFetcher {
    const TensorMap& map;
    Worker& own;
    int kvHead;

    DEVICE EngineFetcher(const Decode& p, Worker& own, int kvHead) : map(p.pages), own(own), kvHead(kvHead) {}

    DEVICE void open() const {
        if (laneIndex() < 2) initBarrier(sharedAddress(&own.barriers[laneIndex()]), 1);
        publishBarriers();
    }

    DEVICE void fetch(int which, const Pages& pages) const {
        const u32 barrier = sharedAddress(&own.barriers[which]);
        __syncwarp();  // every lane has finished with the tile
        if (laneIndex() == 0 && pages.count > 0) arriveExpecting(barrier, pages.count * PAGE * sizeof(TileRow));
        if (laneIndex() < pages.count)
            asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, %2, %3}], [%4];"
                         ::"r"(sharedAddress(own.tiles[which][laneIndex() * PAGE])), "l"(&map), "r"((2 * kvHead + which) * PAGE), "r"(pages.page), "r"(barrier)
                         : "memory");
    }

    DEVICE void await(int which, int round) const { waitFor(sharedAddress(&own.barriers[which]), round % 2); }
};
