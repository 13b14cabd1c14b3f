// The frame of a product on the tensor cores of compute capability 8.0 and up. Every thread of a block both
// copies operands into a ring of stages and multiplies them.
#pragma once
#include "matmul.cuh"
#include "mma.cuh"

// Shape is that of a tile, of each warp's share of it, and of the ring. A stage holds DEPTH terms. A warp
// takes half of its columns from each half of the tile, so that a gate and its up meet in one thread.
template <int TILE_ROWS, int TILE_COLUMNS, int WARP_ROWS, int WARP_COLUMNS, int STAGE_DEPTH, int RING_STAGES>
struct Shape {
    static constexpr int ROWS = TILE_ROWS, COLUMNS = TILE_COLUMNS, DEPTH = STAGE_DEPTH, STAGES = RING_STAGES;
    static constexpr int WARPS_ACROSS = COLUMNS / WARP_COLUMNS, THREADS = 32 * ROWS / WARP_ROWS * WARPS_ACROSS;
    static constexpr int STRIPS = WARP_ROWS / 16, HALF = WARP_COLUMNS / 16;  // as in matmul_results.cuh
    static constexpr int STAGE_BYTES = (ROWS + COLUMNS) * DEPTH * sizeof(bf16);

    typedef float Sums[STRIPS][8 * HALF];

    // top and left are where the warp's share starts, within the tile and within each of its halves.
    DEVICE static int top() { return threadIdx.x / 32 / WARPS_ACROSS * WARP_ROWS; }
    DEVICE static int left() { return threadIdx.x / 32 % WARPS_ACROSS * 8 * HALF; }
};

// Panel is HEIGHT rows of WIDTH elements in shared memory. The 16-byte chunks of a row are permuted, so
// that the eight which ldmatrix reads together lie in different banks.
template <int HEIGHT, int WIDTH>
struct Panel {
    static constexpr u32 CHUNKS = WIDTH / 8, PERMUTED = CHUNKS < 8 ? CHUNKS : 8, BYTES = HEIGHT * CHUNKS * 16;

    DEVICE static u32 offset(u32 row, u32 chunk) {
        return (row * CHUNKS + (chunk ^ row / (8 / PERMUTED) % PERMUTED)) * 16;
    }

    // at goes on from an offset by constants that share no bit with its row and chunk. Most of the way
    // is then an instruction's own constant.
    DEVICE static char* at(char* panel, u32 from, u32 rows, u32 chunks) {
        const u32 way = offset(rows, chunks);
        u32 near = sharedAddress(panel) + (from ^ way % 128);
        asm("" : "+r"(near));  // or the compiler would keep each sum in a register of its own
        return (char*)__cvta_shared_to_generic(near + way / 128 * 128);
    }
};

// Feed is a thread's part in copying SPAN rows of A, or columns of B, to a panel of each stage in turn. What
// lies outside the matrix becomes zeros. WHOLE promises aligned rows, and copies all of a chunk that starts inside.
template <class S, int SPAN, bool TERMS_IN_ROWS, bool WHOLE>
struct Feed {
    static constexpr int HEIGHT = TERMS_IN_ROWS ? SPAN : S::DEPTH;
    typedef Panel<HEIGHT, TERMS_IN_ROWS ? S::DEPTH : SPAN> To;
    static constexpr int ACROSS = To::PERMUTED, DOWN = S::THREADS / ACROSS;  // threads
    static constexpr int COPIES_ACROSS = To::CHUNKS / ACROSS, COPIES = (HEIGHT + DOWN - 1) / DOWN * COPIES_ACROSS;

    const bf16* from;
    int stride, rows, columns;  // the last two count from the thread's first chunk to the edges of the matrix

    DEVICE Feed(const Matrix& m, int first, int end, int depth) : stride(m.stride) {
        const int row = threadIdx.x / ACROSS + (TERMS_IN_ROWS ? first : 0);
        const int column = threadIdx.x % ACROSS * 8 + (TERMS_IN_ROWS ? 0 : first);
        from = m.at<bf16>(row, column);
        rows = (TERMS_IN_ROWS ? end : depth) - row;
        columns = (TERMS_IN_ROWS ? depth : end) - column;
    }

    // copy starts one of so many parts of a stage's copies. The last part moves on to the next stage's terms.
    template <int PART = 0, int PARTS = 1>
    DEVICE void copy(char* panel) {
        const u32 own = To::offset(threadIdx.x / ACROSS, threadIdx.x % ACROSS);
#pragma unroll
        for (int i = PART * COPIES / PARTS; i < (PART + 1) * COPIES / PARTS; i++) {
            if (DOWN > HEIGHT && threadIdx.x / ACROSS >= HEIGHT) continue;
            const int row = i / COPIES_ACROSS * DOWN, chunk = i % COPIES_ACROSS * ACROSS;
            copyChunk(To::at(panel, own, row, chunk), from + (i64)row * stride + 8 * chunk, row < rows, 8 * chunk);
        }
        if (PART < PARTS - 1) return;
        from += TERMS_IN_ROWS ? S::DEPTH : (i64)S::DEPTH * stride;
        (TERMS_IN_ROWS ? columns : rows) -= S::DEPTH;
    }

    DEVICE void copyChunk(char* to, const bf16* source, bool hasRow, int column) const {
        if (WHOLE) {
            asm volatile("{\n.reg .pred absent;\nsetp.eq.b32 absent, %2, 0;\n"
                         "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, absent;\n}"
                         ::"r"(sharedAddress(to)), "l"(source), "r"((int)(hasRow && column < columns)) : "memory");
            return;
        }
        const int count = hasRow ? min(8, columns - column) : 0;
        if (count > 0 && (u64)source % 16 == 0) copyAsync<16>(to, source, count * sizeof(bf16));
        else *(Chunk<bf16, 8>*)to = load<8>(source, count);
    }
};

// Pipeline adds one tile of a[m,k]·b[k,n] to the sums, in the order of k. With TERMS_IN_ROWS, b is stored as [n,k].
template <class S, bool TERMS_IN_ROWS, bool WHOLE = true>
class Pipeline {
    typedef Feed<S, S::ROWS, true, WHOLE> A;
    typedef Feed<S, S::COLUMNS / 2, TERMS_IN_ROWS, WHOLE> B;

    // A warp multiplies one slice of a stage while it reads the next. An mma takes 16 terms, and a slice
    // has several times that where the warp's share is too small to hide the reading otherwise.
    static constexpr int SIXTEENS = S::STRIPS * S::HALF > 2 ? 1 : S::DEPTH < 256 ? 2 : 4;
    static constexpr int SLICES = S::DEPTH / (16 * SIXTEENS);

    struct Fragments {
        u32 a[S::STRIPS][4];
        u32 b[S::HALF][4];  // a block of the left half, and then one of the right
    };

    typedef Fragments Slice[SIXTEENS];

    A a;
    B left, right;
    int steps;

public:
    DEVICE Pipeline(const Matrix& a, const Matrix& b, int m, int n, int k, const Tile& tile)
        : a(a, tile.row, m, k), left(b, tile.left, n, k), right(b, tile.right, n, k),
          steps((k + S::DEPTH - 1) / S::DEPTH) {}

    DEVICE static char* stage(int i) { return sharedMemory<char[S::STAGES][S::STAGE_BYTES]>()[i]; }

    // start begins to fill all stages but the last. It calls awaitA once B is on its way.
    template <class F>
    DEVICE void start(F awaitA) {
#pragma unroll 1
        for (int i = 0; i < min(S::STAGES - 1, steps); i++) copyB<0, 1>(stage(i));
        awaitA();
#pragma unroll 1
        for (int i = 0; i < S::STAGES - 1; i++) {
            if (i < steps) a.copy(stage(i));
            commitCopies();
        }
    }

    // finish leaves the whole ring free.
    DEVICE void finish(typename S::Sums& d) {
        Slice slices[2];
        awaitStage();
        read<0>(slices[0], stage(0));
        int last = S::STAGES - 1, current = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++) {
            const int next = current == S::STAGES - 1 ? 0 : current + 1;
            multiplyFrom<0>(d, slices, stage(last), stage(current), stage(next));
            last = current;
            current = next;
        }
        awaitCopies();
    }

private:
    DEVICE static void awaitStage() {
        awaitOwnCopies<S::STAGES - 2>();
        __syncthreads();  // the next stage is full, and every warp has read the last of this one
    }

    template <int PART, int PARTS>
    DEVICE void copyB(char* to) {
        left.template copy<PART, PARTS>(to + A::To::BYTES);
        right.template copy<PART, PARTS>(to + A::To::BYTES + B::To::BYTES);
    }

    // multiplyFrom takes the current stage from slice I on, and meanwhile refills the last one.
    template <int I>
    DEVICE void multiplyFrom(typename S::Sums& d, Slice (&slices)[2], char* last, char* current, char* next) {
        if constexpr (I == SLICES - 1) {
            commitCopies();
            awaitStage();
            read<0>(slices[0], next);
            multiply(d, slices[1]);
        } else {
            read<I + 1>(slices[(I + 1) % 2], current);
            a.template copy<I, SLICES - 1>(last);
            copyB<I, SLICES - 1>(last);
            multiply(d, slices[I % 2]);
            multiplyFrom<I + 1>(d, slices, last, current, next);
        }
    }

    template <int I>
    DEVICE static void read(Slice& slice, char* from) {
        const u32 lane = laneIndex(), ownA = A::To::offset(S::top() + lane % 16, lane / 16);
        const u32 inHalf = TERMS_IN_ROWS ? B::To::offset(S::left() + lane % 8, lane / 8 % 2)
                                         : B::To::offset(lane % 16, S::left() / 8);
        const u32 ownB = A::To::BYTES + lane / 16 * B::To::BYTES + inHalf;
#pragma unroll
        for (int k = 0; k < SIXTEENS; k++) {
            Fragments& f = slice[k];
            const int term = 16 * (I * SIXTEENS + k);
#pragma unroll
            for (int i = 0; i < S::STRIPS; i++)
                loadMatrices<false>(f.a[i], (bf16*)A::To::at(from, ownA, 16 * i, term / 8));
#pragma unroll
            for (int j = 0; j < S::HALF; j++) {
                if (TERMS_IN_ROWS) loadMatrices<false>(f.b[j], (bf16*)B::To::at(from, ownB, 8 * j, term / 8));
                else loadMatrices<true>(f.b[j], (bf16*)B::To::at(from, ownB, term, j));
            }
        }
    }

    DEVICE static void multiply(typename S::Sums& d, const Slice& slice) {
#pragma unroll
        for (int k = 0; k < SIXTEENS; k++) {
            const Fragments& f = slice[k];
#pragma unroll
            for (int n = 0; n < S::STRIPS * S::HALF; n++) {
                const int i = n / S::HALF, j = n % S::HALF;
                float(&blocks)[2][S::HALF][4] = (float(&)[2][S::HALF][4])d[i];
                mma(blocks[0][j], f.a[i], f.b[j][0], f.b[j][1]);
                mma(blocks[1][j], f.a[i], f.b[j][2], f.b[j][3]);
            }
        }
    }
};
