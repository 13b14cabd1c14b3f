// The divergence between two heads, and its gradient, from the float32 logits of both.
//
// With p the student's probabilities, the gradient of a row's divergence D by the student's logits is
//
//     dz_v = pull_v − p_v·Σ pull        pull_v = p_v·∂D/∂p_v
//
// For KL(teacher‖student), Σ pull is −1, so one pass gives both D and dz. The other mixes take two.
// variant T: float bf16
#include "head.cuh"

struct Side {
    Kept kept;
    const Row* rows;
    const Summary* summaries;
};

// Terms are those of one token, or their sum.
struct alignas(8) Terms {
    float divergence, pull;
};

struct Distill {
    Side student, teacher;
    double mix, weight;
    double squash;  // the student's
    Terms* sums;    // [row, segments]
    i64 segments, count;
    float* divergences;
    T* block;  // null without gradients
    i64 stride;
    i64 exact;  // dz also replaces the teacher's logits, not rounded, for the bias
};

// Softmax gives a row's log-probabilities.
struct Softmax {
    float gain, ref, logSum;

    DEVICE Softmax(const Side& side, int r)
        : gain(side.rows[r].gain), ref(side.summaries[r].moments.ref), logSum(logf(side.summaries[r].moments.sum)) {}

    DEVICE float logProb(float u) const { return fmaf(u - ref, gain, -logSum); }
};

DEVICE float fastExp(float x) { return fastExp2(x * LOG2E); }

// expected returns p·x for ln p. A forbidden token adds nothing, and any other counts even if p underflows.
DEVICE float expected(float logProb, float x) { return logProb == -INF ? 0.0f : x == INF ? INF : fastExp(logProb) * x; }

enum Kind { FORWARD, REVERSE, MIXED };

// termsOf takes the two log-probabilities of a token, and each head's share in the mixture M.
template <Kind kind>
DEVICE Terms termsOf(float student, float teacher, float studentShare, float teacherShare) {
    float gap = teacher - student;
    if (kind == FORWARD) return {expected(teacher, gap), -fastExp(teacher)};
    if (kind == REVERSE) return {expected(student, -gap), expected(student, -gap)};

    // ln M less the larger log-probability, which neither underflows nor loses a small gap.
    float ratio = fastExp(-fabsf(gap));
    float lift = logf(gap > 0 ? fmaf(studentShare, ratio, teacherShare) : fmaf(teacherShare, ratio, studentShare));
    float pull = studentShare * expected(student, -lift - fmaxf(gap, 0.0f));
    return {fmaf(teacherShare, expected(teacher, -lift + fminf(gap, 0.0f)), pull), pull};
}

// visit takes segment blockIdx.x of row blockIdx.y, and returns this thread's sums. Given Σ pull, it can write dz.
template <Kind kind>
DEVICE Terms visit(const Distill& p, bool write, float rowPull) {
    constexpr int RUNS = PER_THREAD / PER_LANE;
    int r = blockIdx.y, stride = p.stride;
    auto firstOf = [](int run) {
        return (int)(blockIdx.x * SEGMENT + (run * SEGMENT_THREADS + threadIdx.x) * PER_LANE);
    };
    Kept::Run studentRuns[RUNS], teacherRuns[RUNS];
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
        int first = min(firstOf(run), stride - PER_LANE);
        studentRuns[run] = p.student.kept.at(r, first), teacherRuns[run] = p.teacher.kept.at(r, first);
    }
    Softmax student(p.student, r), teacher(p.teacher, r);
    float studentShare = fmax(1 - p.mix, 1e-30), teacherShare = fmax(p.mix, 1e-30);
    float weight = p.weight, squash = p.squash;
    Terms sum = {0, 0};
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
        if (firstOf(run) >= stride) break;
        Kept::Run exact;
        Pack<T, PER_LANE> rounded;
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) {
            float u = studentRuns[run].u[i], logProb = student.logProb(u);
            Terms terms = termsOf<kind>(logProb, teacher.logProb(teacherRuns[run].u[i]), studentShare, teacherShare);
            sum.divergence += terms.divergence;
            sum.pull += terms.pull;
            exact.u[i] = weight * fmaf(-fastExp(logProb), rowPull, terms.pull) * derivativeAt(u, student.gain, squash);
            rounded.at[i] = exact.u[i];
        }
        if (write) *(Pack<T, PER_LANE>*)(p.block + r * p.stride + firstOf(run)) = rounded;
        if (write && p.exact) *(Kept::Run*)(p.teacher.kept.u + r * p.teacher.kept.stride + firstOf(run)) = exact;
    }
    return sum;
}

// sum_segments also writes the gradient of KL(teacher‖student).
KERNEL __launch_bounds__(SEGMENT_THREADS, 4) sum_segments(Distill p) {
    Terms sum = p.mix == 0 ? visit<FORWARD>(p, p.block, -1)
              : p.mix == 1 ? visit<REVERSE>(p, false, 0) : visit<MIXED>(p, false, 0);
    sum = {blockReduce(sum.divergence, Plus()), blockReduce(sum.pull, Plus())};
    if (threadIdx.x == 0) p.sums[blockIdx.y * p.segments + blockIdx.x] = sum;
}

// sum_rows leaves a row's sums in the place of its first segment's. One warp a row.
KERNEL sum_rows(Distill p) {
    i64 r = warpIndex();
    if (r >= p.count) return;
    Terms *sums = p.sums + r * p.segments, sum = {0, 0};
    for (int i = threadIdx.x % 32; i < p.segments; i += 32) {
        sum.divergence += sums[i].divergence;
        sum.pull += sums[i].pull;
    }
    sum = {warpReduce(sum.divergence, Plus()), warpReduce(sum.pull, Plus())};
    if (threadIdx.x % 32 > 0) return;
    sums[0] = sum;
    float student = p.student.summaries[r].moments.sum, teacher = p.teacher.summaries[r].moments.sum;
    p.divergences[r] = student * teacher == 0 ? INF : isnan(student * teacher) ? student * teacher : sum.divergence;
}

KERNEL __launch_bounds__(SEGMENT_THREADS, 4) differentiate(Distill p) {
    float rowPull = p.sums[blockIdx.y * p.segments].pull;
    if (p.mix == 1) visit<REVERSE>(p, true, rowPull);
    else visit<MIXED>(p, true, rowPull);
}
