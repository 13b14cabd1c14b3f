"""The rows that Liger, Cut Cross-Entropy and TRL have kernels for."""

import functools
import importlib.metadata

import heads
import torch
from heads import Batch, Op, Results
from torch import Tensor

DISTRIBUTIONS = {"liger": "liger-kernel", "cce": "cut-cross-entropy", "trl": "trl"}

# Liger's default chunks are several times slower. These are as large as our workspace.
LIGER_CHUNK_BYTES = 1 << 30

# TRL's trainers take this many tokens of the vocabulary at a time.
TRL_CHUNK = 32768


def about(package: str) -> str:
    name = DISTRIBUTIONS[package]
    return f"{name} {importlib.metadata.version(name)}"


def liger_loss(b: Batch, w: Tensor, reduction: str) -> Tensor:
    from liger_kernel.ops.fused_linear_cross_entropy import (
        LigerFusedLinearCrossEntropyFunction,
    )

    # It rounds a chunk's rows up to a power of two, and counts in copies of x.
    copies = max(1, LIGER_CHUNK_BYTES * 2 // 3 // b.x.nbytes)
    before, after = (None, None, -100, 0.0, 0.0), (None, False, None, False, False)
    return LigerFusedLinearCrossEntropyFunction.apply(
        b.x, w, b.targets, *before, reduction, *after, False, None, None, copies
    )[0]


def liger_log_probs(b: Batch, w: Tensor) -> Tensor:
    return -liger_loss(b, w, "none")


def liger_cross_entropy(b: Batch, w: Tensor) -> Results:
    """Only a mean lets Liger take three products."""
    return (liger_loss(b, w, "mean"),)


def liger_distill(b: Batch, w: Tensor) -> Results:
    from liger_kernel.ops.fused_linear_jsd import LigerFusedLinearJSDFunction

    teacher = heads.teacher_of(b).x
    return (LigerFusedLinearJSDFunction.apply(b.x, w, teacher, w.detach(), None, 0.0),)


def cce_log_probs(b: Batch, w: Tensor) -> Tensor:
    """By default it skips blocks of small probabilities in the backward pass."""
    from cut_cross_entropy import linear_cross_entropy

    return -linear_cross_entropy(b.x, w, b.targets, reduction="none").to(torch.float32)


def trl_outputs(b: Batch, w: Tensor, extras: tuple[str, ...] = ()) -> Results:
    from trl.kernels import ChunkedLogProbFunction

    outputs: Results = ChunkedLogProbFunction.apply(
        b.x, w, None, b.targets, 1.0, TRL_CHUNK, None, 1.0, extras, None, None
    )
    return outputs


def trl_log_probs(b: Batch, w: Tensor) -> Tensor:
    return trl_outputs(b, w)[0]


def trl_entropy(b: Batch, w: Tensor) -> Results:
    return trl_outputs(b, w, ("entropy",))[:2]


SCORES = {"liger": liger_log_probs, "cce": cce_log_probs, "trl": trl_log_probs}

# These are more than a loss on a package's log-probabilities.
OWN_OPS: dict[tuple[str, str], Op] = {
    ("liger", "cross_entropy"): liger_cross_entropy,
    ("liger", "distill"): liger_distill,
    ("trl", "entropy"): trl_entropy,
}


def op_of(package: str, kind: str) -> Op:
    if (package, kind) in OWN_OPS:
        return OWN_OPS[package, kind]
    return functools.partial(heads.ON_LOG_PROBS[kind], score=SCORES[package])
