"""A Llama with a tied head and its training step, equal to those of package nn."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEARNING_RATE = 1e-4
NORM_EPS = 1e-6
ROPE_THETA = 10000.0


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat((-high, low), -1) * sin


class Layer(nn.Module):
    def __init__(self, h: int, heads: int, feed_forward: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.RMSNorm(h, NORM_EPS)
        self.qkv = nn.Linear(h, 3 * h, bias=False)
        self.out = nn.Linear(h, h, bias=False)
        self.mlp_norm = nn.RMSNorm(h, NORM_EPS)
        self.gate_up = nn.Linear(h, 2 * feed_forward, bias=False)
        self.down = nn.Linear(feed_forward, h, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        q, k, v = qkv.unbind(2)
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        attended = F.scaled_dot_product_attention(
            q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), is_causal=True
        )
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


class Llama(nn.Module):
    def __init__(self, size: dict[str, int], operand_type: torch.dtype) -> None:
        super().__init__()
        h, heads = size["H"], size["Heads"]
        self.embedding = nn.Embedding(size["V"], h)
        self.layers = nn.ModuleList(
            Layer(h, heads, size["FeedForward"]) for _ in range(size["Layers"])
        )
        self.norm = nn.RMSNorm(h, NORM_EPS)
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)
        rates = ROPE_THETA ** -(torch.arange(0, h // heads, 2) / (h // heads))
        angles = torch.outer(torch.arange(size["T"]), rates).repeat(1, 2)[:, None]
        self.cos, self.sin = (
            angles.cos().to(operand_type),
            angles.sin().to(operand_type),
        )

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        x = self.embedding(inputs)
        for layer in self.layers:
            x = layer(x, self.cos, self.sin)
        logits = F.linear(self.norm(x), self.embedding.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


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
        self.model = torch.compile(model, dynamic=False) if compiled else model
        self.optimiser = torch.optim.AdamW(
            self.parameters, LEARNING_RATE, weight_decay=0, fused=True
        )
        self.losses: list[Tensor] = []

    def step(self) -> None:
        with torch.autocast(self.device, torch.bfloat16, self.device == "cuda"):
            loss = self.model(self.inputs, self.targets)
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.losses.append(loss.detach())

    def findings(self) -> dict[str, Any]:
        return {"Losses": [self.losses[0].item(), self.losses[-1].item()]}
