// Attention on tensor cores for sequences that each have one new row.
//
// A task is up to 16 queries that share a key-value head, and positions that they all see: a whole sequence,
// or some of its stretches. The queries of neighbouring sequences go together where they have pages in common.
// A block rotates its queries and stores its new key and value itself. Whichever block ends the last stretch
// of a query merges them all, in order.
//
// In a round, each of four warps weighs a quarter of the keys, and then adds a quarter of the values' columns.
// Four further warps load.
// variant HEAD_DIM: 16 32 48 64 80 96 112 128 256
#if __CUDA_ARCH__ >= 800
#include "attention_pages.cuh"

// Query is where a task's query has its results.
struct Query {
    int row, head;
    int firstPart, parts;  // of the row
    int partOfStart;       // where the first stretch would have its part, if the row saw it
};

// Decoding is the block's shared memory behind the stages. The launcher's decodeShared repeats its size.
template <int KEYS>
struct Decoding {
    union {
        bf16 rotated[QUERIES][DIM + 8];  // padded, to keep the rows that ldmatrix reads in different banks
        uint4 weights[KEYS / 16][32];    // Rounded, by lane
    };
    float4 highest[QUERIES];  // by query, for each warp
    float4 masses[2][32];     // by the lane's query and the lane, for each warp
    bf16 newRow[2][DIM];      // its key and value
    Query queries[QUERIES];
    float4 earlier[2 * BOXES][TILE_THREADS];  // of Softmax
    u64 barriers[MOST_STAGES][2];
};

typedef Softmax<TILE_THREADS> QuarterSoftmax;

DEVICE Query queryOf(const Decode& job, const Task& task, int kvHead, int i) {
    const Attention& p = job.attention;
    const u32 group = p.group(), query = task.first + i;
    const int row = query / group, position = p.tiles[row].position, first = stretchOf(p.firstSeen(position));
    const int head = kvHead * group + query % group, firstPart = job.firstParts[row];
    return {row, head, firstPart, stretchOf(position) + 1 - first, firstPart - first};
}

// takeRows puts the turned queries in shared memory. A new key and value go there, and to the cache.
template <int KEYS>
DEVICE void takeRows(Decoding<KEYS>& shared, const Decode& job, const Task& task, int kvHead) {
    const Attention& p = job.attention;
    const int newRows = 2 * (task.to - task.cached);
    for (u32 piece = threadIdx.x; piece < (newRows + task.count) * (DIM / 16); piece += TILE_THREADS) {
        const int r = piece / (DIM / 16), i = r - newRows, column = piece % (DIM / 16) * 8;
        const Query query = queryOf(job, task, kvHead, max(i, 0));
        const bool isQuery = i >= 0, isValue = !isQuery && r == 1;
        const bf16* from = isQuery ? p.q.at<bf16>(query.row, query.head * DIM)
                                   : (isValue ? p.v : p.k).at<bf16>(query.row, kvHead * DIM);
        const float* angles = isValue ? nullptr : p.anglesAt(p.tiles[query.row].position);
        if (angles) prefetch(angles + column), prefetch(angles + DIM / 2 + column);
        const PagedSource cache = {p, 2 * kvHead + isValue, task.pages};
        const int page = isQuery ? 0 : cache.place(task.cached);

        awaitPrevious();
        const Pairs<bf16, true> pairs(from, angles, column, DIM);
        bf16* to = isQuery ? shared.rotated[i] : shared.newRow[r];
#pragma unroll
        for (int j = 0; j < 8; j += 2) {
            *(u32*)&to[column + j] = roundPair(pairs.low[j], pairs.low[j + 1]);
            *(u32*)&to[DIM / 2 + column + j] = roundPair(pairs.high[j], pairs.high[j + 1]);
        }
        if (isQuery && column == 0) shared.queries[i] = query;
        if (!isQuery && query.head % p.group() == 0) pairs.write(cache.at(page, task.cached));
    }
    awaitPrevious();
}

// placeNewRow copies 16 bytes of the new key or value for each lane that is `wanted`: those that its warp reads.
template <int KEYS>
DEVICE void placeNewRow(Boxed<KEYS> tile, int row, const bf16* from, bool wanted) {
    if (wanted && laneIndex() < DIM / 8) *(uint4*)tile.at(row, 8 * laneIndex()) = ((const uint4*)from)[laneIndex()];
    __syncwarp();
}

template <int KEYS>
DEVICE void dotQuarter(Sums<KEYS / 4>& dots, const Rounded<DIM>& q, Boxed<KEYS> keys) {
    const int lane = laneIndex(), first = threadIdx.x / 32 * (KEYS / 4);
#pragma unroll
    for (int k = 0; k < DIM / 16; k++)
#pragma unroll
        for (int n = 0; n < KEYS / 64; n++) {
            u32 b[4];
            loadMatrices<false>(b, keys.at(first + n * 16 + lane / 16 * 8 + lane % 8, k * 16 + lane / 8 % 2 * 8));
            mma(dots[2 * n], q[k], b[0], b[1]);
            mma(dots[2 * n + 1], q[k], b[2], b[3]);
        }
}

// weighTogether is Softmax::weigh for four warps that each have a quarter of the dot products. It leaves the
// weights in shared memory. Each of its barriers also keeps a warp from overwriting what the other one shared.
template <int KEYS>
DEVICE void weighTogether(Decoding<KEYS>& shared, QuarterSoftmax& softmax, Sums<KEYS / 4>& dots, float toScore,
                          bool newStretch) {
    const int warp = threadIdx.x / 32, lane = laneIndex();
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const float highest = highestDot(dots, r);
        if (lane % 4 == 0) ((float*)&shared.highest[8 * r + lane / 4])[warp] = highest;
    }
    syncRole();

#pragma unroll
    for (int r = 0; r < 2; r++) {
        const float4 each = shared.highest[8 * r + lane / 4];
        softmax.raise(r, fmaxf(fmaxf(each.x, each.y), fmaxf(each.z, each.w)), toScore, newStretch);
    }
#pragma unroll
    for (int r = 0; r < 2; r++)
        ((float*)&shared.masses[r][lane])[warp] = softmax.weighQuarter<KEYS / 32>(dots, r, toScore);
    Rounded<KEYS / 4> rounded;
    roundSums(rounded, dots);
#pragma unroll
    for (int k = 0; k < KEYS / 64; k++)
        shared.weights[warp * (KEYS / 64) + k][lane] = {rounded[k][0], rounded[k][1], rounded[k][2], rounded[k][3]};
    syncRole();

#pragma unroll
    for (int r = 0; r < 2; r++) {
        const float4 each = shared.masses[r][lane];
        softmax.addMass(r, {each.x, each.y, each.z, each.w});
    }
}

// A warp sums 16 columns of each box.
typedef Sums<16 * BOXES> Quarter;

DEVICE int quarterColumn(int block) { return block / 2 * BOX_COLUMNS + warpRow() + block % 2 * 8; }

template <int KEYS>
DEVICE void addQuarter(Quarter& sums, const Decoding<KEYS>& shared, Boxed<KEYS> values) {
#pragma unroll
    for (int k = 0; k < KEYS / 16; k++) {
        const uint4 a = shared.weights[k][laneIndex()];
#pragma unroll
        for (int block = 0; block < 2 * BOXES; block += 2) {
            u32 b[4];
            loadMatrices<true>(b, values.at(k * 16 + laneIndex() % 16, quarterColumn(block) + laneIndex() / 16 * 8));
            mma(sums[block], {a.x, a.y, a.z, a.w}, b[0], b[1]);
            mma(sums[block + 1], {a.x, a.y, a.z, a.w}, b[2], b[3]);
        }
    }
}

// eachPair calls f(query, half, column, x, y) for each two neighbouring sums that are wanted.
template <class F>
DEVICE void eachPair(const Quarter& sums, const Query* queries, int count, F f) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        if (8 * half + laneIndex() / 4 >= count) break;
        const Query query = queries[8 * half + laneIndex() / 4];
#pragma unroll
        for (int block = 0; block < 2 * BOXES; block++) {
            const int column = quarterColumn(block) + columnOf(0, 0);
            if (column < DIM) f(query, half, column, sums[block][2 * half], sums[block][2 * half + 1]);
        }
    }
}

// mergeIfLast counts the task's parts of each query, with eight lanes for each.
DEVICE void mergeIfLast(const Decode& job, const Query* queries, int count, int added) {
    constexpr int COLUMNS = (DIM + 31) / 32, IN_FLIGHT = COLUMNS > 4 ? 2 : 12 / COLUMNS;
    const Attention& p = job.attention;
    const int i = threadIdx.x / 8, lane = threadIdx.x % 8;
    const Query query = queries[min(i, count - 1)];
    syncRole();  // the block's sums are written, and the count publishes them
    bool last = false;
    if (i < count && lane == 0) {
        u32* counter = job.counters + query.row * p.heads + query.head;
        u32 before;
        asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(added) : "memory");
        last = before + added == query.parts;
        if (last) *counter = 0;
    }
    __syncwarp();  // the other lanes read after the count too
    if (!__shfl_sync(ALL_LANES, last, 0, 8)) return;

    Part whole;
    float4 merged[COLUMNS] = {};
    for (int first = 0; first < query.parts; first += IN_FLIGHT) {
        float2 parts[IN_FLIGHT];
        float4 sums[IN_FLIGHT][COLUMNS];
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++) {
            const Partial& partial = job.partial(query.firstPart + min(first + j, query.parts - 1), query.head);
            parts[j] = __ldcg((const float2*)&partial.part);
#pragma unroll
            for (int c = 0; c < COLUMNS; c++)
                sums[j][c] = __ldcg((const float4*)partial.sums + min(8 * c + lane, DIM / 4 - 1));
        }
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++) {
            const Merge merge(whole, first + j < query.parts ? Part{parts[j].x, parts[j].y} : Part());
#pragma unroll
            for (int c = 0; c < COLUMNS; c++) {
                const float4 a = merged[c], b = sums[j][c];
                merged[c] = {merge(a.x, b.x), merge(a.y, b.y), merge(a.z, b.z), merge(a.w, b.w)};
            }
        }
    }
    const float inverse = 1.0f / whole.mass;
    uint2* out = (uint2*)p.out.at<bf16>(query.row, query.head * DIM);
#pragma unroll
    for (int c = 0; c < COLUMNS; c++) {
        const float4 m = merged[c];
        if (8 * c + lane >= DIM / 4) break;
        out[8 * c + lane] = {roundPair(m.x * inverse, m.y * inverse), roundPair(m.z * inverse, m.w * inverse)};
    }
}

// releaseAfterReads is for a stage that the lanes have read themselves. An arrival alone overtakes an ldmatrix
// that is still in flight, and a copy could then refill the stage under it.
DEVICE void releaseAfterReads(const Slot& slot) {
#if __CUDA_ARCH__ >= 900
    publishToCopyEngine();
#endif
    slot.release();
}

// sumValues goes through positions [from, to) of a task.
template <int KEYS>
DEVICE void sumValues(Quarter& sums, QuarterSoftmax& softmax, Decoding<KEYS>& shared, Ring& ring,
                      const Rounded<DIM>& q, const Task& task, int from, int to, float toScore) {
    const int warp = threadIdx.x / 32;
    for (int first = from / KEYS * KEYS; first < to; first += KEYS) {
        const int newRow = task.cached - first;
        const bool hasNewRow = task.cached < to && newRow < KEYS;
        Sums<KEYS / 4> dots = {};
        const Slot keys = ring.takeFull();
        if (hasNewRow) placeNewRow(keys.tile<KEYS>(), newRow, shared.newRow[0], newRow / (KEYS / 4) == warp);
        dotQuarter(dots, q, keys.tile<KEYS>());
        releaseAfterReads(keys);

        if (first < from || first + KEYS > to) hide<0, 1>(dots, first + warp * (KEYS / 4) - from, to - from);
        weighTogether(shared, softmax, dots, toScore, first > from && startsStretch(first));
        softmax.fade(sums);

        const Slot values = ring.takeFull();
        if (hasNewRow) placeNewRow(values.tile<KEYS>(), newRow, shared.newRow[1], laneIndex() % 8 / 2 == warp);
        addQuarter(sums, shared, values.tile<KEYS>());
        releaseAfterReads(values);
    }
    softmax.finish(sums);
}

template <int KEYS>
DEVICE void decodeTask(const Decode& job, const Task& task, int kvHead, Decoding<KEYS>& shared, Ring& ring) {
    const Attention& p = job.attention;
    const float toScore = p.toScore();
    takeRows(shared, job, task, kvHead);
    syncRole();  // every warp needs them
    Rounded<DIM> q;
    const bf16* row = &shared.rotated[min(laneIndex() % 16, task.count - 1)][laneIndex() / 16 * 8];
#pragma unroll
    for (int k = 0; k < DIM / 16; k++) loadMatrices<false>(q[k], row + 16 * k);

    for (int from = task.from, to; from < task.to; from = to) {
        to = task.isPart ? min(task.to, stretchEnd(from)) : task.to;
        QuarterSoftmax softmax = {&shared.earlier[0][threadIdx.x]};
        Quarter sums = {};
        sumValues(sums, softmax, shared, ring, q, task, from, to, toScore);
        if (task.isPart) {
            eachPair(sums, shared.queries, task.count, [&](const Query& query, int half, int column, float x, float y) {
                Partial& partial = job.partial(query.partOfStart + stretchOf(from), query.head);
                *(float2*)&partial.sums[column] = {x, y};
                if (column == 0) partial.part = softmax.whole[half];
            });
        } else {
            softmax.normalize(sums);
            eachPair(sums, shared.queries, task.count, [&](const Query& query, int, int column, float x, float y) {
                *(u32*)p.out.at<bf16>(query.row, query.head * DIM + column) = roundPair(x, y);
            });
        }
    }
    if (task.isPart) mergeIfLast(job, shared.queries, task.count, stretchOf(task.to - 1) + 1 - stretchOf(task.from));
    syncRole();  // the next task writes to shared memory
}

template <int KEYS>
DEVICE void decodeTasks(const Decode& job) {
    allowNext();
    const u32 stages = job.stages, bytes = Boxed<KEYS>::BYTES;
    char* start = &boxedMemory<char>();
    auto& shared = *(Decoding<KEYS>*)(start + stages * bytes);
    openBarriers(shared.barriers, stages, TILE_THREADS, TILE_THREADS);
    Ring ring = {sharedAddress(start), bytes, stages, sharedAddress(shared.barriers)};
    if (uniform(threadIdx.x / TILE_THREADS)) return loadPages<KEYS>(job, ring);
    eachTask(job, [&](const Task& task, int kvHead) { decodeTask(job, task, kvHead, shared, ring); });
}

// The launcher's decodeGrid repeats these bounds.
KERNEL __launch_bounds__(2 * TILE_THREADS, DIM > 128 ? 1 : 2) decode(const __grid_constant__ Decode job) {
    decodeTasks<TILE>(job);
}

#if __CUDA_ARCH__ == 900 && (HEAD_DIM == 64 || HEAD_DIM == 128)  // where HOPPER_KEYS is not a TILE
KERNEL __launch_bounds__(2 * TILE_THREADS, 2) decodeOnHopper(const __grid_constant__ Decode job) {
    decodeTasks<HOPPER_KEYS>(job);
}
#endif
#endif
