// The part of attention_tiled.cu for sequences that each have one new row.
//
// A block takes one key-value head of one sequence, and the rows of its products are the queries that
// share it. It rotates them, and stores the new key and value, itself. In each round every warp works on
// one tile of keys, and then the block merges their parts.
#pragma once

constexpr int QUERIES = 16;  // for each block

// Quad is four elements of a query's weighted sum of values, with the Part that they belong to.
struct Quad {
    Part part;
    float sums[4];
};

// Decoding is the block's shared memory, whose size the launcher's decodeShared repeats. Each warp's Stage
// follows it. After those come the Quads of every query: the running ones, and then each warp's.
struct Decoding {
    TileRow queries[QUERIES], key, value;
};

// fetchCached is a warp's fetchTile for the positions before end. Those of a page lie side by side.
DEVICE void fetchCached(Tile& to, const History<bf16>& history, const bf16* start, int tile, int end) {
    const bf16* pages[TILE / PAGE];
#pragma unroll
    for (int i = 0; i < TILE / PAGE; i++) pages[i] = start + history.offset(min(tile * TILE + i * PAGE, end) & -PAGE, history.keyStride);
#pragma unroll
    for (int step = 0; step < TILE * DIM / 256; step++) {
        const int piece = step * 32 + laneIndex(), row = piece / (DIM / 8), column = piece % (DIM / 8) * 8;
        copyAsync<16>(&to[row][column], pages[step / (DIM / 16)] + piece * 8 % (PAGE * DIM), tile * TILE + row < end ? 16 : 0);
    }
}

DEVICE void share(TileRow& row, const Pairs<bf16>& pairs) {
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
        *(u32*)&row[pairs.column + i] = roundPair(pairs.low[i], pairs.low[i + 1]);
        *(u32*)&row[DIM / 2 + pairs.column + i] = roundPair(pairs.high[i], pairs.high[i + 1]);
    }
}

// takeNewRow puts the turned queries and key, and the value, in shared memory, and the last two in the cache.
DEVICE void takeNewRow(Decoding& shared, const Attention& p, const History<bf16>& history, const Span& span, int kvHead, int firstHead, int queries) {
    for (int i = threadIdx.x; i < (queries + 2) * (DIM / 16); i += blockDim.x) {
        const int r = i / (DIM / 16) - 2;
        const bool isKey = r == -2, isValue = r == -1;
        const bf16* from = isKey     ? p.k.at<bf16>(span.first, kvHead * DIM)
                           : isValue ? p.v.at<bf16>(span.first, kvHead * DIM)
                                     : p.q.at<bf16>(span.first, (firstHead + r) * DIM);
        const Pairs<bf16> pairs(from, isValue ? nullptr : p.anglesAt(span.position), i % (DIM / 16) * 8, DIM);
        share(isKey ? shared.key : isValue ? shared.value : shared.queries[r], pairs);
        if (r < 0 && blockIdx.y == 0) pairs.write(isKey ? history.key(span.position) : history.value(span.position));
    }
}

// await returns once the older of the warp's two tiles has come, with the new row in it if it belongs there.
DEVICE void await(Tile& tile, const TileRow& newRow, int row) {
    awaitOwnCopies<1>();
    __syncwarp();  // so have the other lanes' pieces, and their zeros will not land on the new row
    if (row < TILE && laneIndex() < DIM / 8) *(uint4*)&tile[row][laneIndex() * 8] = *(const uint4*)&newRow[laneIndex() * 8];
    __syncwarp();
}

KERNEL __launch_bounds__(256) decode(const Attention p) {
    allowNext();
    const int warp = threadIdx.x / 32, warps = blockDim.x / 32, kvHead = blockIdx.x % (u32)p.kvHeads;
    const int firstHead = kvHead * p.group() + blockIdx.y * QUERIES, queries = min(QUERIES, p.group() - (int)blockIdx.y * QUERIES);
    const int quads = queries * (DIM / 4);
    Decoding& shared = sharedMemory<Decoding>();
    Stage* stages = (Stage*)(&shared + 1);
    Stage& stage = stages[warp];
    Quad *running = (Quad*)(stages + warps), *ofWarps = running + quads;

    // A recording writes neither the tables nor the earlier positions, so these need not wait.
    const Span span = p.tiles[blockIdx.x / (u32)p.kvHeads];
    const History<bf16> history(p, span, kvHead, true);
    const int last = span.position / TILE;
    const auto fetch = [&](Tile& to, const bf16* start, int tile) {
        __syncwarp();  // every lane has finished with the tile
        if (tile <= last) fetchCached(to, history, start, tile, span.position);
        commitCopies();
    };
    fetch(stage.first, history.keys, warp);
    fetch(stage.second, history.values, warp);
    if (p.angles && threadIdx.x < DIM / 16) prefetch(p.anglesAt(span.position) + threadIdx.x * 16);
    for (int i = threadIdx.x; i < quads; i += blockDim.x) running[i] = {};
    for (int i = threadIdx.x; i < sizeof(shared.queries) / 16; i += blockDim.x) ((uint4*)shared.queries)[i] = {};
    const float toScore = p.toScore();
    __syncthreads();  // the queries replace some of those zeros

    awaitPrevious();
    takeNewRow(shared, p, history, span, kvHead, firstHead, queries);
    __syncthreads();  // every warp needs them
    Operand q;
    loadOperand(q, shared.queries);

    for (int first = 0; first <= last; first += warps) {
        if (const int tile = first + warp, newRow = span.position - tile * TILE; tile <= last) {
            Sums<TILE> weights;
            Sums<DIM> sums = {};
            Part parts[2];
            await(stage.first, shared.key, newRow);
            weigh(weights, parts, q, stage.first, {newRow, newRow}, toScore);
            fetch(stage.first, history.keys, tile + warps);
            await(stage.second, shared.value, newRow);
            addWeightedRows<TILE>(sums, weights, stage.second);
            fetch(stage.second, history.values, tile + warps);
#pragma unroll
            for (int i = 0; i < DIM / 4; i++) {
                const int r = i % 2, query = laneIndex() / 4 + 8 * r, column = columnOf(i / 2, 0);
                if (query >= queries) continue;
                Quad& quad = ofWarps[warp * quads + query * (DIM / 4) + column / 4];
                quad.sums[column % 4] = sums[i / 2][2 * r], quad.sums[column % 4 + 1] = sums[i / 2][2 * r + 1];
                if (column % 4 == 0) quad.part = parts[r];
            }
        }
        __syncthreads();  // from here a thread takes a Quad, and needs every warp's
        for (int i = threadIdx.x; i < quads; i += blockDim.x) {
            Quad own = running[i];
            for (int w = 0; w < min(warps, last + 1 - first); w++) {
                const Quad other = ofWarps[w * quads + i];
                const Merge merge(own.part, other.part);
#pragma unroll
                for (int j = 0; j < 4; j++) own.sums[j] = merge(own.sums[j], other.sums[j]);
            }
            running[i] = own;
        }
        if (first + warps <= last) __syncthreads();  // the next round overwrites the warps' Quads
    }

    for (int i = threadIdx.x; i < quads; i += blockDim.x) {
        const Quad own = running[i];
        const float inverse = 1.0f / own.part.mass;
        *(uint2*)p.out.at<bf16>(span.first, firstHead * DIM + 4 * i) = {roundPair(own.sums[0] * inverse, own.sums[1] * inverse),
                                                                      roundPair(own.sums[2] * inverse, own.sums[3] * inverse)};
    }
}
