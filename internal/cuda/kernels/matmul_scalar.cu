// MatMul without tensor cores, for operands of either type in any layout.
// variant SMALL: false true
#include "matmul.cuh"

// A thread sums OWN_ROWS rows of OWN_QUADS groups of four columns.
constexpr int OWN_ROWS = SMALL ? 1 : 8, OWN_QUADS = SMALL ? 1 : 2;
constexpr int DOWN = 16, ACROSS = SMALL ? 8 : 16, THREADS = DOWN * ACROSS;
constexpr int ROWS = DOWN * OWN_ROWS, COLUMNS = ACROSS * 4 * OWN_QUADS, DEPTH = SMALL ? 64 : 8;

// Slab is DEPTH terms of WIDTH rows of A, or columns of B, on their way to shared memory.
template <int WIDTH>
struct Slab {
    static constexpr int PIECES = WIDTH * DEPTH / 4 / THREADS;
    typedef float Shared[DEPTH][WIDTH];

    const Matrix& m;
    bool alongK;  // the terms of a sum lie side by side
    int first, end, depth;
    Values<4> pieces[PIECES];

    DEVICE int2 corner(int i) const {  // x across the slab, y along K
        const int piece = i * THREADS + threadIdx.x;
        if (alongK) return make_int2(piece % WIDTH, piece / WIDTH * 4);
        return make_int2(piece % (WIDTH / 4) * 4, piece / (WIDTH / 4));
    }

    DEVICE void fetch(int k) {
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            const int x = first + corner(i).x, y = k + corner(i).y;
            const int count = x >= end || y >= depth ? 0 : alongK ? depth - y : end - x;
            pieces[i] = m.read<4>(alongK ? x : y, alongK ? y : x, count);
        }
    }

    DEVICE void share(Shared& to) const {
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            const int2 at = corner(i);
            const Values<4>& v = pieces[i];
            if (!alongK) *(float4*)&to[at.y][at.x] = {v[0], v[1], v[2], v[3]};
#pragma unroll
            for (int j = 0; j < 4; j++)
                if (alongK) to[at.y + j][at.x] = v[j];
        }
    }
};

KERNEL __launch_bounds__(THREADS, 2) multiply(const __grid_constant__ Product p) {
    __shared__ __align__(16) Slab<ROWS>::Shared as[2];
    __shared__ __align__(16) Slab<COLUMNS>::Shared bs[2];
    const Place place(p.m, p.n, blockIdx.x, ROWS, COLUMNS);
    const int down = threadIdx.x / ACROSS * OWN_ROWS, across = threadIdx.x % ACROSS * 4;
    Slab<ROWS> a = {p.a, !p.transA, place.row, (int)p.m, (int)p.k};
    Slab<COLUMNS> b = {p.b, p.transB != 0, place.column, (int)p.n, (int)p.k};
    takeTurn();

    float4 sums[OWN_ROWS][OWN_QUADS] = {};
    a.fetch(0);
    b.fetch(0);
    for (int k = 0, stage = 0; k < p.k; k += DEPTH, stage ^= 1) {
        a.share(as[stage]);
        b.share(bs[stage]);
        __syncthreads();  // this stage is full, and every thread has left the other
        a.fetch(k + DEPTH);
        b.fetch(k + DEPTH);
#pragma unroll
        for (int term = 0; term < DEPTH; term++)
#pragma unroll
            for (int q = 0; q < OWN_QUADS; q++) {
                const float4 y = *(const float4*)&bs[stage][term][q * 4 * ACROSS + across];
#pragma unroll
                for (int r = 0; r < OWN_ROWS; r++) {
                    const float x = as[stage][term][down + r];
                    float4& s = sums[r][q];
                    s = {fmaf(x, y.x, s.x), fmaf(x, y.y, s.y), fmaf(x, y.z, s.z), fmaf(x, y.w, s.w)};
                }
            }
    }

#pragma unroll
    for (int r = 0; r < OWN_ROWS; r++)
#pragma unroll
        for (int q = 0; q < OWN_QUADS; q++)
            finish(p, place.row + down + r, place.column + q * 4 * ACROSS + across, sums[r][q]);
}
