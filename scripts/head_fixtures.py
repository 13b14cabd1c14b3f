"""Write testdata/cross_entropy.json and testdata/distill.json, in float64.

Run it from the repository's root. It needs PyTorch.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

B, T, H, TEACHER_H, V = 3, 4, 8, 16, 21

Params = dict[str, Any]
Inputs = dict[str, Tensor]


def draw_inputs() -> Inputs:
    torch.manual_seed(0)

    def normal(*shape: int, deviation: float = 1) -> Tensor:
        return (deviation * torch.randn(shape)).bfloat16().double()

    return {
        "hidden": normal(B, T, H),
        "weight": normal(V, H, deviation=0.6),
        "bias": normal(V),
        "teacher_hidden": normal(B, T, TEACHER_H),
        "teacher_weight": normal(V, TEACHER_H, deviation=0.6),
        "targets": torch.randint(V - 3, (B, T)),
        "mask": (torch.rand(B, T) < 0.75).double(),
    }


def student_logits(x: Inputs, p: Params) -> Tensor:
    y = x["hidden"] @ x["weight"].T
    y = p.get("scale", 1) * (y + x["bias"] if p.get("bias") else y)
    if cap := p.get("softcap"):
        y = cap * torch.tanh(y / cap)
    return y[x["mask"] != 0][:, : p.get("vocab", V)] / p.get("temperature", 1)


def cross_entropy(x: Inputs, p: Params) -> Tensor:
    z, targets = student_logits(x, p), x["targets"][x["mask"] != 0]
    loss = F.cross_entropy(z, targets, label_smoothing=p.get("label_smoothing", 0))
    return loss + p.get("z_loss", 0) * z.logsumexp(1).square().mean()


def distill(x: Inputs, p: Params) -> Tensor:
    def kl(of: Tensor, to: Tensor) -> Tensor:
        return F.kl_div(to, of, reduction="batchmean", log_target=True)

    z = (x["teacher_hidden"] @ x["teacher_weight"].T)[x["mask"] != 0]
    teacher = (z[:, : p.get("vocab", V)] / p.get("temperature", 1)).log_softmax(1)
    student, mix = student_logits(x, p).log_softmax(1), p["mix"]
    if mix == 0:
        return kl(teacher, student)
    if mix == 1:
        return kl(student, teacher)
    mixture = (mix * teacher.exp() + (1 - mix) * student.exp()).log()
    return mix * kl(teacher, mixture) + (1 - mix) * kl(student, mixture)


def encode(t: Tensor) -> dict[str, Any]:
    return {
        "shape": list(t.shape),
        "data": [float(f"{x:.15g}") for x in t.flatten().tolist()],
    }


def write(
    name: str,
    loss_of: Callable[[Inputs, Params], Tensor],
    inputs: Inputs,
    cases: dict[str, Params],
) -> None:
    lines = []
    for case, p in cases.items():
        trained = ["hidden", "weight"] + (["bias"] if p.get("bias") else [])
        x = inputs | {k: inputs[k].clone().requires_grad_() for k in trained}
        loss = loss_of(x, p)
        grads = torch.autograd.grad(loss, [x[k] for k in trained])
        want = {"loss": loss} | {f"d_{k}": g for k, g in zip(trained, grads)}
        encoded = {k: encode(t) for k, t in want.items()}
        lines.append(compact({"name": case, "params": p, "want": encoded}))
    source = f"PyTorch {torch.__version__.split('+')[0]} autograd, float64"
    given = compact({k: encode(t) for k, t in inputs.items()})
    listed = ",\n".join(lines)
    text = f'{{"source":"{source}",\n"inputs":{given},\n"cases":[\n{listed}]}}\n'
    Path("testdata", f"{name}.json").write_text(text)


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def main() -> None:
    inputs = draw_inputs()
    every = {"bias": True, "scale": 1.5, "softcap": 5, "temperature": 0.7, "vocab": 18}
    write(
        "cross_entropy",
        cross_entropy,
        {k: t for k, t in inputs.items() if not k.startswith("teacher")},
        {
            "label_smoothing": {"label_smoothing": 0.1},
            "only_smoothing": {"label_smoothing": 1, "bias": True},
            "z_loss": {"z_loss": 0.05},
            "everything": every | {"label_smoothing": 0.2, "z_loss": 0.01},
        },
    )
    write(
        "distill",
        distill,
        {k: t for k, t in inputs.items() if k != "targets"},
        {
            "forward": {"mix": 0},
            "reverse": {"mix": 1},
            "even": {"mix": 0.5, "temperature": 2},
            "forward_everything": every | {"mix": 0},
            "reverse_everything": every | {"mix": 1},
            "mixed_everything": every | {"mix": 0.1},
        },
    )


if __name__ == "__main__":
    main()
