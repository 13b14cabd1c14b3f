"""The rows of the benchmark, as a PyTorch user would write them."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

CANDIDATES = 16
TOP = 20
TOP_K = 50
TOP_P = 0.9
TEACHER_SCALE = 2
PENALTY = 2.5
MOST_DRIFT = 0.05
SAMPLED_ROWS = 8


class Batch(NamedTuple):
    """The inputs besides the weight. Each has one entry for each row."""

    x: Tensor
    targets: Tensor
    advantages: Tensor
    old: Tensor
    candidates: Tensor


# The first result is the one to verify. A training step's last is its cost.
Results = tuple[Tensor, ...]
Op = Callable[[Batch, Tensor], Results]
Score = Callable[[Batch, Tensor], Tensor]


def logits(b: Batch, w: Tensor) -> Tensor:
    z = b.x @ w.T
    return z.float() if z.dtype == torch.bfloat16 else z


def log_probs(b: Batch, w: Tensor) -> Tensor:
    return -F.cross_entropy(logits(b, w), b.targets, reduction="none")


def pick(values: Tensor, ids: Tensor) -> Tensor:
    return values.gather(1, ids[:, None])[:, 0]


def no_grad(b: Batch, w: Tensor, score: Score = log_probs) -> Results:
    return (score(b, w),)


def entropy(b: Batch, w: Tensor) -> Results:
    every = logits(b, w).log_softmax(1)
    return pick(every, b.targets), -(every.exp() * every).sum(1)


def candidates(b: Batch, w: Tensor) -> Results:
    return (b.x @ w[b.candidates[0]].T,)


def row_candidates(b: Batch, w: Tensor) -> Results:
    return (torch.bmm(w[b.candidates], b.x[:, :, None])[:, :, 0],)


def grpo(b: Batch, w: Tensor, score: Score = log_probs) -> Results:
    logp = score(b, w)
    ratio = (logp - b.old).exp()
    gain = torch.minimum(ratio * b.advantages, ratio.clamp(0.8, 1.2) * b.advantages)
    return logp.detach(), -gain.mean()


def cispo(b: Batch, w: Tensor, score: Score = log_probs) -> Results:
    logp = score(b, w)
    weight = (logp.detach() - b.old).exp().clamp(0, 5)
    return logp.detach(), -(weight * b.advantages * logp).mean()


def user(b: Batch, w: Tensor, score: Score = log_probs) -> Results:
    logp = score(b, w)
    ratio = (logp - b.old).exp()
    loss = PENALTY * b.advantages.abs() * (ratio - 1) ** 2 - b.advantages * ratio
    return logp.detach(), loss.mean()


def cross_entropy(b: Batch, w: Tensor, score: Score = log_probs) -> Results:
    logp = score(b, w)
    return logp.detach(), -logp.mean()


def upstream(b: Batch, w: Tensor, score: Score = log_probs) -> Results:
    logp = score(b, w)
    return logp.detach(), (logp * b.advantages).mean()


def teacher_of(b: Batch) -> Batch:
    return b._replace(x=TEACHER_SCALE * b.x.detach())


def distill(b: Batch, w: Tensor) -> Results:
    """KL(teacher‖student), in the form that holds the fewest copies of the logits."""
    teacher = logits(teacher_of(b), w.detach()).softmax(1)
    own = torch.special.entr(teacher).sum(1)
    kl = F.cross_entropy(logits(b, w), teacher, reduction="none") - own
    return kl.detach(), kl.mean()


def draw(weights: Tensor) -> Tensor:
    """Race exponentials, which unlike multinomial never waits for the device."""
    if weights.is_cuda:
        return (weights / torch.empty_like(weights).exponential_()).argmax(1)
    # On a CPU, one random number for each row is far cheaper than one for each token.
    mass = weights.cumsum(1)
    point = torch.rand_like(mass[:, :1]) * mass[:, -1:]
    return torch.searchsorted(mass, point)[:, 0]


def sample(b: Batch, w: Tensor) -> Results:
    probs = logits(b, w).softmax(1)
    ids = draw(probs)
    return pick(probs, ids).log(), ids


def top_k(b: Batch, w: Tensor) -> Results:
    values, ids = logits(b, w).topk(TOP_K)
    probs = values.softmax(1)
    place = draw(probs)
    return pick(probs, place).log(), pick(ids, place)


def nucleus(b: Batch, w: Tensor) -> tuple[Tensor, Tensor]:
    probs, order = logits(b, w).softmax(1).sort(1, descending=True)
    return probs.masked_fill(probs.cumsum(1) - probs > TOP_P, 0), order


def top_p(b: Batch, w: Tensor) -> Results:
    kept, order = nucleus(b, w)
    place = draw(kept)
    return (pick(kept, place) / kept.sum(1)).log(), pick(order, place)


def top(b: Batch, w: Tensor) -> Results:
    every = logits(b, w).log_softmax(1)
    target = pick(every, b.targets)
    values, ids = every.topk(TOP)
    return values, ids, target, (every >= target[:, None]).sum(1)


TRAINING: tuple[Op, ...] = (grpo, cispo, user, cross_entropy, upstream, distill)
FORWARD: tuple[Op, ...] = (no_grad, entropy, candidates, row_candidates)
SAMPLING: tuple[Op, ...] = (sample, top_k, top_p, top)
OPS = {op.__name__: op for op in TRAINING + FORWARD + SAMPLING}
ON_LOG_PROBS = {
    op.__name__: op for op in (no_grad, grpo, cispo, user, cross_entropy, upstream)
}


@functools.cache
def compiled_op(op: Op) -> Op:
    compiled: Op = torch.compile(op, dynamic=False, fullgraph=True)
    return compiled


class HeadTask:
    """One op on random operands, drawn as the Go side draws its own."""

    def __init__(self, job: dict[str, Any], device: str, op: Op) -> None:
        n, h, v = job["N"], job["H"], job["V"]
        dtype = torch.bfloat16 if device == "cuda" else torch.float32
        self.plain = OPS[job["Kind"]]
        self.op = op
        self.training = self.plain in TRAINING
        with torch.device(device):
            self.w = torch.empty(v, h, dtype=dtype).normal_(std=h**-0.5)
            self.batch = b = Batch(
                x=torch.randn(n, h, dtype=dtype),
                targets=torch.randint(v, (n,)),
                advantages=(0.5 + torch.rand(n)) * torch.randn(n).sign(),
                old=MOST_DRIFT * (2 * torch.rand(n) - 1),
                candidates=torch.randint(v, (n, CANDIDATES)),
            )
        if self.training:
            for first in range(0, n, 512):
                part = self.rows(slice(first, first + 512))
                part.old.add_(log_probs(part, self.w))
            b.x.requires_grad_()
            self.w.requires_grad_(not job["Frozen"])

    def rows(self, which: slice) -> Batch:
        return Batch(*(field.detach()[which] for field in self.batch))

    def step(self) -> Results:
        """Return the op's results, and then any gradients, that of x first."""
        results = self.op(self.batch, self.w)
        if not self.training:
            return results
        wrt = [t for t in (self.batch.x, self.w) if t.requires_grad]
        return results[0], *torch.autograd.grad(results[-1], wrt)

    def findings(self) -> dict[str, Any]:
        results, workspace = with_workspace(self.step, self.w.is_cuda)
        if self.w.is_cuda:
            torch.cuda.empty_cache()
        n = len(self.batch.x)
        which = slice(0, n, max(n // SAMPLED_ROWS, 1))
        b, w = self.rows(which), self.w.detach().double()
        b = b._replace(x=b.x.double().requires_grad_(self.training))
        if self.plain in (sample, top_k, top_p):
            # Another draw would give other tokens.
            want = log_probs(b._replace(targets=results[1][which]), w)
            if self.plain is top_k:
                want -= logits(b, w).softmax(1).topk(TOP_K)[0].sum(1).log()
            if self.plain is top_p:
                want -= nucleus(b, w)[0].sum(1).log()
            exact: Results = (want,)
        else:
            exact = self.plain(b, w)
        found: dict[str, Any] = {"Workspace": workspace}
        if results[0].dim() > 0:  # a fused loss gives only its mean
            found["Error"] = (results[0][which] - exact[0]).abs().max().item()
        if self.training:
            # Every cost is a mean over rows.
            (dx,) = torch.autograd.grad(exact[-1] * len(b.x) / n, b.x)
            gap = (results[1][which] - dx).abs().max()
            found["GradientError"] = (gap / dx.abs().max()).item()
        return found


def with_workspace(step: Callable[[], Results], on_gpu: bool) -> tuple[Results, int]:
    """Run a step, and measure its peak memory beyond what it returns."""
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        results = step()
        peak = torch.cuda.max_memory_allocated()
        return results, peak - torch.cuda.memory_allocated()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        results = step()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda e: e.start_ns())
    held = list(itertools.accumulate((e.nbytes() for e in events), initial=0))
    return results, max(held) - held[-1]
