// Attention without tensor cores, for either operand type, any head size and any alignment.
//
// A block computes one head of one row. Its threads form subgroups: the lanes of a subgroup each hold eight
// elements of a head, and each subgroup takes its share of the rows that the block's row meets.
// variant T: float bf16
#include "attention.cuh"

constexpr int GENERAL_WARPS = 4;
constexpr int GENERAL_THREADS = 32 * GENERAL_WARPS;
constexpr int SHARE = 8;  // elements of a head for each lane
constexpr int MAX_DIM = 32 * SHARE;

typedef Chunk<T, SHARE> Share;
typedef float WarpSums[GENERAL_WARPS][MAX_DIM];

struct Subgroup {
    int lanes;         // a power of two
    int index, subgroups;  // within the block
    int column, count;

    DEVICE explicit Subgroup(int dim) {
        int shift = 0;
        while (SHARE << shift < dim) shift++;
        lanes = 1 << shift;
        index = threadIdx.x >> shift;
        subgroups = GENERAL_THREADS >> shift;
        column = (threadIdx.x & (lanes - 1)) * SHARE;
        count = dim - column;
    }

    // read returns zeros, and touches no memory, for a head that is not wanted.
    DEVICE Share read(const T* head, bool wanted = true) const {
        return load<SHARE>(head + column, wanted ? count : 0);
    }

    DEVICE float dot(const Share& a, const Share& b) const {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < SHARE; i++) sum += a[i] * b[i];
        return sumLanes(sum, 1, lanes);
    }

    // publish sums a head over the subgroups of each warp. After a barrier, total finishes the sum.
    DEVICE void publish(WarpSums& sums, const float (&share)[SHARE]) const {
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            const float sum = sumLanes(share[i], lanes);
            if (threadIdx.x % 32 < lanes) sums[threadIdx.x / 32][column + i] = sum;
        }
    }
};

DEVICE float total(const WarpSums& sums, int column) {
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < GENERAL_WARPS; warp++) sum += sums[warp][column];
    return sum;
}

DEVICE void addScaled(float (&sum)[SHARE], float factor, const Share& x) {
#pragma unroll
    for (int i = 0; i < SHARE; i++) sum[i] += factor * x[i];
}

DEVICE void writeTotal(T* head, const WarpSums& sums, int dim, float factor) {
    for (int i = threadIdx.x; i < dim; i += GENERAL_THREADS) head[i] = total(sums, i) * factor;
}

DEVICE void writeTurnedBack(T* head, const WarpSums& sums, const Attention& p, int position) {
    if (!p.angles) return writeTotal(head, sums, p.dim, p.scale());
    const float* angles = p.anglesAt(position);
    const int half = p.dim / 2;
    for (int i = threadIdx.x; i < half; i += GENERAL_THREADS) {
        float low = total(sums, i) * p.scale(), high = total(sums, half + i) * p.scale();
        turn(low, high, angles[i], -angles[half + i]);
        head[i] = low;
        head[half + i] = high;
    }
}

// Spot is one head of one row of a tile. A block whose row is past the end of its tile has no work.
struct Spot {
    Span span;
    int head, row, position;

    DEVICE Spot(const Span& span, int head)
        : span(span), head(head), row(span.first + blockIdx.y), position(span.position + blockIdx.y) {}

    DEVICE bool idle() const { return blockIdx.y >= span.length; }
};

// One kernel serves training and generation, and its subgroups take the same positions in both.
KERNEL __launch_bounds__(GENERAL_THREADS) attend(const Attention p) {
    constexpr int IN_FLIGHT = sizeof(T) == 2 ? 4 : 2;  // decoding waits on memory; each key costs registers
    __shared__ WarpSums sums;
    __shared__ float warpMax[GENERAL_WARPS], warpMass[GENERAL_WARPS];
    takeTurn();
    const Spot spot(p.tiles[blockIdx.x / p.heads], blockIdx.x % p.heads);
    if (spot.idle()) return;
    const History<T> history(p, spot.span, spot.head / p.group(), p.cache.start != nullptr);
    const Subgroup subgroup(p.dim);
    const Share q = subgroup.read(p.q.at<T>(spot.row, spot.head * p.dim));
    const float toScore = p.toScore();
    const int from = p.firstSeen(spot.position), last = spot.position, stride = IN_FLIGHT * subgroup.subgroups;

    float highest = NO_SCORE, mass = 0, sum[SHARE] = {};
    for (int first = from / stride * stride; first <= last; first += stride) {
        Share ks[IN_FLIGHT], vs[IN_FLIGHT];
#pragma unroll
        for (int r = 0; r < IN_FLIGHT; r++) {
            const int t = first + r * subgroup.subgroups + subgroup.index, seen = max(from, min(t, last));
            ks[r] = subgroup.read(history.key(seen), t == seen);
            vs[r] = subgroup.read(history.value(seen), t == seen);
        }
#pragma unroll
        for (int r = 0; r < IN_FLIGHT; r++) {
            const float score = __fmul_rn(subgroup.dot(q, ks[r]), toScore);
            if (!p.sees(last, first + r * subgroup.subgroups + subgroup.index)) continue;
            const float higher = fmaxf(highest, score), fade = exp2f(highest - higher), weight = exp2f(score - higher);
            highest = higher;
            mass = mass * fade + weight;
#pragma unroll
            for (int i = 0; i < SHARE; i++) sum[i] = sum[i] * fade + weight * vs[r][i];
        }
    }

    // Bring every subgroup to the block's maximum, and then add them up.
    float top = maxLanes(highest);
    if (threadIdx.x % 32 == 0) warpMax[threadIdx.x / 32] = top;
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < GENERAL_WARPS; warp++) top = fmaxf(top, warpMax[warp]);
    const float fade = exp2f(highest - top);
#pragma unroll
    for (int i = 0; i < SHARE; i++) sum[i] *= fade;
    subgroup.publish(sums, sum);
    mass = sumLanes(mass * fade, subgroup.lanes);
    if (threadIdx.x % 32 == 0) warpMass[threadIdx.x / 32] = mass;
    __syncthreads();
    mass = 0;
#pragma unroll
    for (int warp = 0; warp < GENERAL_WARPS; warp++) mass += warpMass[warp];
    writeTotal(p.out.at<T>(spot.row, spot.head * p.dim), sums, p.dim, 1.0f / mass);
    if (p.lse && threadIdx.x == 0) p.lse[p.statistic(spot.head, spot.row)] = top + log2f(mass);
}

// queryGrad also leaves delta, for keyValueGrad.
KERNEL __launch_bounds__(GENERAL_THREADS) queryGrad(const AttentionGrad p) {
    __shared__ WarpSums sums;
    const Spot spot(p.tiles[blockIdx.x / p.heads], blockIdx.x % p.heads);
    if (spot.idle()) return;
    const History<T> history(p, spot.span, spot.head / p.group(), false);
    const Subgroup subgroup(p.dim);
    const i64 column = spot.head * p.dim, statistic = p.statistic(spot.head, spot.row);
    const Share q = subgroup.read(p.q.at<T>(spot.row, column));
    const Share dO = subgroup.read(p.dOut.at<T>(spot.row, column));
    const float delta = subgroup.dot(dO, subgroup.read(p.out.at<T>(spot.row, column))), lse = p.lse[statistic];
    const float toScore = p.toScore();
    if (threadIdx.x == 0) p.delta[statistic] = delta;

    float dQ[SHARE] = {};
    for (int first = p.firstSeen(spot.position); first <= spot.position; first += subgroup.subgroups) {
        const int t = first + subgroup.index;
        const bool seen = t <= spot.position;
        const Share k = subgroup.read(history.key(t), seen), v = subgroup.read(history.value(t), seen);
        const float weight = exp2f(__fmul_rn(subgroup.dot(q, k), toScore) - lse), dWeight = subgroup.dot(dO, v);
        if (seen) addScaled(dQ, weight * (dWeight - delta), k);
    }
    subgroup.publish(sums, dQ);
    __syncthreads();
    writeTurnedBack(p.dQ.at<T>(spot.row, column), sums, p, spot.position);
}

// The tasks of this kernel are never cut.
KERNEL __launch_bounds__(GENERAL_THREADS) keyValueGrad(const AttentionGrad p) {
    __shared__ WarpSums keySums, valueSums;
    const KeyTask task = p.tasks[blockIdx.x / p.kvHeads];
    const Spot spot(p.tiles[task.tile], blockIdx.x % p.kvHeads);
    if (spot.idle()) return;
    const Subgroup subgroup(p.dim);
    const i64 column = spot.head * p.dim;
    const Share k = subgroup.read(p.k.at<T>(spot.row, column)), v = subgroup.read(p.v.at<T>(spot.row, column));
    const float toScore = p.toScore();

    float dK[SHARE] = {}, dV[SHARE] = {};
    for (int step = task.begin; step < task.end; step++) {
        const Span queries = p.tiles[task.tile + step / p.group()];
        const int head = spot.head * p.group() + step % p.group();
        const int end = min(queries.length, spot.position + (int)p.window - queries.position);
        for (int first = max(0, spot.position - queries.position); first < end; first += subgroup.subgroups) {
            const int row = queries.first + first + subgroup.index;
            const bool sees = first + subgroup.index < end;
            const Share q = subgroup.read(p.q.at<T>(row, head * p.dim), sees);
            const Share dO = subgroup.read(p.dOut.at<T>(row, head * p.dim), sees);
            const float lse = sees ? p.lse[p.statistic(head, row)] : 0;
            const float delta = sees ? p.delta[p.statistic(head, row)] : 0;
            const float weight = exp2f(__fmul_rn(subgroup.dot(q, k), toScore) - lse), dWeight = subgroup.dot(dO, v);
            if (!sees) continue;
            addScaled(dK, weight * (dWeight - delta), q);
            addScaled(dV, weight, dO);
        }
    }
    subgroup.publish(keySums, dK);
    subgroup.publish(valueSums, dV);
    __syncthreads();
    writeTurnedBack(p.dK.at<T>(spot.row, column), keySums, p, spot.position);
    writeTotal(p.dV.at<T>(spot.row, column), valueSums, p.dim, 1.0f);
}
