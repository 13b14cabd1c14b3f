// Attention without tensor cores, for either narrow type, any head size and any alignment.
//
// A block computes one head of one row. Its threads form teams: the lanes of a team each hold eight
// elements of a head, and each team takes its share of the rows that the block's row meets.
// variant T: float bf16
#include "attention.cuh"

constexpr int GENERAL_WARPS = 4;
constexpr int GENERAL_THREADS = 32 * GENERAL_WARPS;
constexpr int SHARE = 8;  // elements of a head for each lane
constexpr int MAX_DIM = 32 * SHARE;

typedef Chunk<T, SHARE> Share;
typedef float WarpSums[GENERAL_WARPS][MAX_DIM];

struct Team {
    int lanes;         // a power of two
    int index, teams;  // within the block
    int column, count;

    DEVICE explicit Team(int dim) {
        int shift = 0;
        while (SHARE << shift < dim) shift++;
        lanes = 1 << shift;
        index = threadIdx.x >> shift;
        teams = GENERAL_THREADS >> shift;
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

    // publish sums a head over the teams of each warp. After a barrier, total finishes the sum.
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

DEVICE void writeTurnedBack(T* head, const WarpSums& sums, const float* angles, HeadLayout layout) {
    const int half = layout.dim / 2;
    for (int i = threadIdx.x; i < half; i += GENERAL_THREADS) {
        float low = total(sums, i) * layout.scale(), high = total(sums, half + i) * layout.scale();
        turn(low, high, angles[i], -angles[half + i]);
        head[i] = low;
        head[half + i] = high;
    }
}

// attend writes one head of the result and returns its lse. The key at position t is at
// keys + place.slotOf(t)·stride.
DEVICE float attend(T* out, const T* query, const T* keys, i64 stride, CacheRow place,
                                        HeadLayout layout) {
    constexpr int IN_FLIGHT = sizeof(T) == 2 ? 4 : 2;  // decoding waits on memory; each key costs registers
    __shared__ WarpSums sums;
    __shared__ float warpMax[GENERAL_WARPS], warpMass[GENERAL_WARPS];
    const Team team(layout.dim);
    const Share q = team.read(query);
    const float toScore = layout.scale() * LOG2E;
    const int last = place.position();

    float highest = NO_SCORE, mass = 0, sum[SHARE] = {};
    for (int first = 0; first <= last; first += IN_FLIGHT * team.teams) {
        Share ks[IN_FLIGHT], vs[IN_FLIGHT];
#pragma unroll
        for (int r = 0; r < IN_FLIGHT; r++) {
            const int t = first + r * team.teams + team.index;
            const T* key = keys + place.slotOf(t) * stride;
            ks[r] = team.read(key, t <= last);
            vs[r] = team.read(key + layout.kvWidth(), t <= last);
        }
#pragma unroll
        for (int r = 0; r < IN_FLIGHT; r++) {
            const float score = __fmul_rn(team.dot(q, ks[r]), toScore);
            if (first + r * team.teams + team.index > last) continue;
            const float higher = fmaxf(highest, score), fade = exp2f(highest - higher), p = exp2f(score - higher);
            highest = higher;
            mass = mass * fade + p;
#pragma unroll
            for (int i = 0; i < SHARE; i++) sum[i] = sum[i] * fade + p * vs[r][i];
        }
    }

    // Bring every team to the block's maximum, and then add them up.
    float top = maxLanes(highest);
    if (threadIdx.x % 32 == 0) warpMax[threadIdx.x / 32] = top;
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < GENERAL_WARPS; warp++) top = fmaxf(top, warpMax[warp]);
    const float fade = exp2f(highest - top);
#pragma unroll
    for (int i = 0; i < SHARE; i++) sum[i] *= fade;
    team.publish(sums, sum);
    mass = sumLanes(mass * fade, team.lanes);
    if (threadIdx.x % 32 == 0) warpMass[threadIdx.x / 32] = mass;
    __syncthreads();
    mass = 0;
#pragma unroll
    for (int warp = 0; warp < GENERAL_WARPS; warp++) mass += warpMass[warp];
    writeTotal(out, sums, layout.dim, 1.0f / mass);
    return top + log2f(mass);
}

// Spot is the position, head and sequence of a block, in a grid laid out as lse is.
struct Spot {
    int t, head;
    i64 sequence, firstRow;

    DEVICE Spot(u32 length, u32 heads)
        : t(blockIdx.x % length), head(blockIdx.x / length % heads), sequence(blockIdx.x / length / heads),
          firstRow(sequence * length) {}
};

KERNEL __launch_bounds__(GENERAL_THREADS)
    attentionCached(T* out, const T* qkv, const T* cache, const CacheRow* rows, i64 heads, i64 kvHeads,
                     i64 dim) {
    const HeadLayout layout(heads, kvHeads, dim);
    const u32 row = blockIdx.x / layout.heads;
    const int head = blockIdx.x % layout.heads;
    attend(out + blockIdx.x * dim, qkv + row * layout.qkvWidth() + head * dim, cache + head / layout.group() * dim,
           2 * layout.kvWidth(), rows[row], layout);
}

KERNEL __launch_bounds__(GENERAL_THREADS)
    attentionForward(T* out, float* lse, const T* qkv, i64 length, i64 heads, i64 kvHeads, i64 dim) {
    const HeadLayout layout(heads, kvHeads, dim);
    const Spot spot(length, heads);
    const i64 stride = layout.qkvWidth();
    qkv += spot.firstRow * stride;
    const float result = attend(out + (spot.firstRow + spot.t) * layout.outWidth() + spot.head * dim,
                                qkv + spot.t * stride + spot.head * dim, qkv + layout.key(spot.head / layout.group()), stride,
                                CacheRow{0, 0, 0, spot.t}, layout);
    if (threadIdx.x == 0) lse[blockIdx.x] = result;
}

// attentionQueryGrad also leaves delta, for attentionKeyValueGrad.
KERNEL __launch_bounds__(GENERAL_THREADS)
    attentionQueryGrad(T* dQkv, float* delta, const T* dOut, const T* out, const T* qkv,
                         const float* lse, const float* angles, i64 length, i64 heads, i64 kvHeads, i64 dim) {
    __shared__ WarpSums sums;
    const HeadLayout layout(heads, kvHeads, dim);
    const Spot spot(length, heads);
    const Team team(dim);
    const i64 stride = layout.qkvWidth(), row = spot.firstRow + spot.t;
    const i64 queryAt = row * stride + spot.head * dim, outAt = row * layout.outWidth() + spot.head * dim;
    const T* keys = qkv + spot.firstRow * stride + layout.key(spot.head / layout.group());
    const Share q = team.read(qkv + queryAt), dO = team.read(dOut + outAt);
    const float ownDelta = team.dot(dO, team.read(out + outAt)), ownLse = lse[blockIdx.x];
    const float toScore = layout.scale() * LOG2E;
    if (threadIdx.x == 0) delta[blockIdx.x] = ownDelta;

    float dQ[SHARE] = {};
    for (int first = 0; first <= spot.t; first += team.teams) {
        const int t = first + team.index;
        const bool seen = t <= spot.t;
        const Share k = team.read(keys + t * stride, seen), v = team.read(keys + t * stride + layout.kvWidth(), seen);
        const float p = exp2f(__fmul_rn(team.dot(q, k), toScore) - ownLse), dP = team.dot(dO, v);
        if (seen) addScaled(dQ, p * (dP - ownDelta), k);
    }
    team.publish(sums, dQ);
    __syncthreads();
    writeTurnedBack(dQkv + queryAt, sums, angles + spot.t * dim, layout);
}

KERNEL __launch_bounds__(GENERAL_THREADS)
    attentionKeyValueGrad(T* dQkv, const float* delta, const T* dOut, const T* qkv, const float* lse,
                             const float* angles, i64 length, i64 heads, i64 kvHeads, i64 dim) {
    __shared__ WarpSums keySums, valueSums;
    const HeadLayout layout(heads, kvHeads, dim);
    const Spot spot(length, kvHeads);
    const Team team(dim);
    const i64 stride = layout.qkvWidth(), keyAt = (spot.firstRow + spot.t) * stride + layout.key(spot.head);
    const Share k = team.read(qkv + keyAt), v = team.read(qkv + keyAt + layout.kvWidth());
    const float toScore = layout.scale() * LOG2E;

    float dK[SHARE] = {}, dV[SHARE] = {};
    for (int head = spot.head * layout.group(); head < (spot.head + 1) * layout.group(); head++) {
        for (int first = spot.t; first < length; first += team.teams) {
            const int t = first + team.index;
            const bool sees = t < length;
            const i64 row = spot.firstRow + t, stat = (spot.sequence * heads + head) * length + t;
            const Share q = team.read(qkv + row * stride + head * dim, sees);
            const Share dO = team.read(dOut + row * layout.outWidth() + head * dim, sees);
            const float itsLse = sees ? lse[stat] : 0, itsDelta = sees ? delta[stat] : 0;
            const float p = exp2f(__fmul_rn(team.dot(q, k), toScore) - itsLse), dP = team.dot(dO, v);
            if (!sees) continue;
            addScaled(dK, p * (dP - itsDelta), q);
            addScaled(dV, p, dO);
        }
    }
    team.publish(keySums, dK);
    team.publish(valueSums, dV);
    __syncthreads();
    writeTurnedBack(dQkv + keyAt, keySums, angles + spot.t * dim, layout);
    writeTotal(dQkv + keyAt + layout.kvWidth(), valueSums, dim, 1.0f);
}
