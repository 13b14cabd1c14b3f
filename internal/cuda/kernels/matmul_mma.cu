// MatMul in bfloat16 on the tensor cores of compute capability 8.0 and up, at any alignment. A is not transposed.
// variant SMALL: false true
// variant TRANS_B: false true
#if __CUDA_ARCH__ >= 800
#include "matmul.cuh"
#include "mma.cuh"

constexpr int SIDE = SMALL ? 32 : 128, DEPTH = SMALL ? 128 : 32, STAGES = 4;
constexpr int WARPS_DOWN = 2, WARPS_ACROSS = SMALL ? 2 : 4, THREADS = 32 * WARPS_DOWN * WARPS_ACROSS;
constexpr int OWN_ROWS = SIDE / WARPS_DOWN, OWN_COLUMNS = SIDE / WARPS_ACROSS;

// 16 bytes of padding put the eight rows that ldmatrix reads together in different banks.
struct Stage {
    bf16 a[SIDE][DEPTH + 8];
    bf16 b[TRANS_B ? SIDE : DEPTH][(TRANS_B ? DEPTH : SIDE) + 8];
};

union Shared {
    Stage stages[STAGES];
    float sums[SIDE][SIDE + 8];  // they pass through here, so that a warp writes whole rows
};

static_assert(sizeof(Shared) <= 80 << 10, "the launcher's mmaShared");

// fetch starts to fill a tile with the elements of m from (top, left) on, and with zeros outside its shape.
template <int HEIGHT, int PADDED>
DEVICE void fetch(bf16 (&tile)[HEIGHT][PADDED], const Matrix& m, int top, int left, int rows, int columns) {
    constexpr int ACROSS = (PADDED - 8) / 8;
    const bool aligned = ((u64)m.start | m.stride * sizeof(bf16)) % 16 == 0;
    if (aligned && top + HEIGHT <= rows && left + 8 * ACROSS <= columns) {
        const int r = threadIdx.x / ACROSS, c = threadIdx.x % ACROSS * 8;
        const bf16* from = m.at<bf16>(top + r, left + c);
#pragma unroll
        for (int down = 0; down < HEIGHT; down += THREADS / ACROSS) copyAsync<16>(&tile[r + down][c], from + down * m.stride, 16);
        return;
    }
#pragma unroll 1
    for (int step = 0; step < HEIGHT * ACROSS / THREADS; step++) {
        const int piece = step * THREADS + threadIdx.x, r = piece / ACROSS, c = piece % ACROSS * 8;
        const int count = top + r < rows ? max(0, min(8, columns - left - c)) : 0;
        const bf16* from = count > 0 ? m.at<bf16>(top + r, left + c) : m.at<bf16>(0);
        if (aligned) copyAsync<16>(&tile[r][c], from, count * sizeof(bf16));
        else *(Chunk<bf16, 8>*)&tile[r][c] = load<8>(from, count);
    }
}

template <class C>
DEVICE void finishTile(const Product& p, const Shared& shared, Place place) {
    const int c = threadIdx.x % (SIDE / 4) * 4;
#pragma unroll 1
    for (int r = threadIdx.x / (SIDE / 4); r < SIDE; r += THREADS / (SIDE / 4))
        finish<C>(p, place.row + r, place.column + c, *(const float4*)&shared.sums[r][c]);
}

KERNEL __launch_bounds__(THREADS, 2) multiply(const __grid_constant__ Product p) {
    Shared& shared = sharedMemory<Shared>();
    const Place place(p, blockIdx.x, SIDE, SIDE);
    const int lane = laneIndex(), warp = threadIdx.x / 32, steps = (p.k + DEPTH - 1) / DEPTH;
    const int top = warp / WARPS_ACROSS * OWN_ROWS, left = warp % WARPS_ACROSS * OWN_COLUMNS;
    takeTurn();

    float sums[OWN_ROWS / 16][OWN_COLUMNS / 8][4] = {};
    for (int step = 1 - STAGES; step < steps; step++) {
        awaitOwnCopies<STAGES - 2>();
        __syncthreads();  // this step's stage is full, and every warp has left the one before
        if (const int next = step + STAGES - 1; next < steps) {
            Stage& stage = shared.stages[next % STAGES];
            fetch(stage.a, p.a, place.row, next * DEPTH, p.m, p.k);
            if (TRANS_B) fetch(stage.b, p.b, place.column, next * DEPTH, p.n, p.k);
            else fetch(stage.b, p.b, next * DEPTH, place.column, p.k, p.n);
        }
        commitCopies();
        if (step < 0) continue;

        const Stage& stage = shared.stages[step % STAGES];
#pragma unroll
        for (int k = 0; k < DEPTH; k += 16) {
            u32 a[OWN_ROWS / 16][4], b[4];
#pragma unroll
            for (int i = 0; i < OWN_ROWS / 16; i++) loadMatrices<false>(a[i], &stage.a[top + 16 * i + lane % 16][k + lane / 16 * 8]);
#pragma unroll
            for (int j = 0; j < OWN_COLUMNS / 16; j++) {
                if (TRANS_B) loadMatrices<false>(b, &stage.b[left + 16 * j + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
                else loadMatrices<true>(b, &stage.b[k + lane % 16][left + 16 * j + lane / 16 * 8]);
#pragma unroll
                for (int i = 0; i < OWN_ROWS / 16; i++) {
                    mma(sums[i][2 * j], a[i], b[0], b[1]);
                    mma(sums[i][2 * j + 1], a[i], b[2], b[3]);
                }
            }
        }
    }

    __syncthreads();  // the sums take the place of the stages
#pragma unroll
    for (int i = 0; i < OWN_ROWS / 8; i++)
#pragma unroll
        for (int j = 0; j < OWN_COLUMNS / 8; j++) {
            const float* pair = &sums[i / 2][j][i % 2 * 2];
            *(float2*)&shared.sums[top + 8 * i + lane / 4][left + 8 * j + lane % 4 * 2] = {pair[0], pair[1]};
        }
    __syncthreads();  // each thread finishes what others have summed
    if (!p.whole) finishTile<Matrix>(p, shared, place);
    else if (p.c.isBf16) finishTile<Whole<bf16>>(p, shared, place);
    else finishTile<Whole<float>>(p, shared, place);
}
#endif
