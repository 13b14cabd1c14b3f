"""A Llama with a tied head and its training step, equal to those of package nn."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

LEARNING_RATE = 1e-4
NORM_EPS = 1e-6
ROPE_THETA = 10000.0

# PyTorch would take FlashAttention 2 first, which is slower on Hopper.
ATTENTION = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat((-high, low), -1) * sin


class Layer(nn.Module):
    def __init__(self, size: dict[str, int]) -> None:
        super().__init__()
        h, feed_forward, dim = size["H"], size["FeedForward"], size["HeadDim"]
        self.heads = [size["Heads"], size["KVHeads"], size["KVHeads"]]
        self.attention_norm = nn.RMSNorm(h, NORM_EPS)
        self.qkv = nn.Linear(h, sum(self.heads) * dim, bias=False)
        self.out = nn.Linear(size["Heads"] * dim, h, bias=False)
        self.mlp_norm = nn.RMSNorm(h, NORM_EPS)
        self.gate_up = nn.Linear(h, 2 * feed_forward, bias=False)
        self.down = nn.Linear(feed_forward, h, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (sum(self.heads), -1))
        q, k, v = qkv.split(self.heads, 2)
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        attended = F.scaled_dot_product_attention(
            *(t.transpose(1, 2) for t in (q, k, v)),
            is_causal=True,
            enable_gqa=self.heads[0] != self.heads[1],
        )
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


class Llama(nn.Module):
    def __init__(self, size: dict[str, int], operand_type: torch.dtype) -> None:
        super().__init__()
        h = size["H"]
        size = {"KVHeads": size["Heads"], "HeadDim": h // size["Heads"]} | size
        self.embedding = nn.Embedding(size["V"], h)
        self.layers = nn.ModuleList(Layer(size) for _ in range(size["Layers"]))
        self.loss: Callable[[Tensor, Tensor], Tensor] = self.cross_entropy
        self.norm = nn.RMSNorm(h, NORM_EPS)
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)
        rates = ROPE_THETA ** -(torch.arange(0, size["HeadDim"], 2) / size["HeadDim"])
        angles = torch.outer(torch.arange(size["T"]), rates).repeat(1, 2)[:, None]
        self.cos, self.sin = (
            angles.cos().to(operand_type),
            angles.sin().to(operand_type),
        )

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        x = self.embedding(inputs)
        for layer in self.layers:
            x = layer(x, self.cos, self.sin)
        return self.loss(x, targets)

    def cross_entropy(self, x: Tensor, targets: Tensor) -> Tensor:
        logits = F.linear(self.norm(x), self.embedding.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())

    def compile_parts(self) -> None:
        """The layers then share one compilation."""
        for layer in self.layers:
            layer.compile(dynamic=False)
        self.loss = torch.compile(self.cross_entropy, dynamic=False)


class ModelTask:
    """Steps on one random batch, with float32 weights and bfloat16 products on a GPU."""

    def __init__(self, size: dict[str, int], device: str, compiled: bool) -> None:
        self.device = device
        with torch.device(device):
            model = Llama(size, torch.bfloat16 if device == "cuda" else torch.float32)
            self.inputs, self.targets = (
                torch.randint(size["V"], (size["B"], size["T"])) for _ in range(2)
            )
        self.parameters = list(model.parameters())
        self.model = model
        if compiled:
            model.compile_parts()
        self.optimiser = torch.optim.AdamW(
            self.parameters, LEARNING_RATE, weight_decay=0, fused=True
        )
        self.losses: list[Tensor] = []

    def step(self) -> None:
        with (
            torch.autocast(self.device, torch.bfloat16, self.device == "cuda"),
            sdpa_kernel(ATTENTION, set_priority=True),
        ):
            loss = self.model(self.inputs, self.targets)
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.losses.append(loss.detach())

    def findings(self) -> dict[str, Any]:
        return {"Losses": [self.losses[0].item(), self.losses[-1].item()]}
