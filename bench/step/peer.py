"""The step of this benchmark in transformers. It reads a request and writes its times, as JSON.

The weights are float32, with a bfloat16 copy for generation on a GPU. Training pads the
sequences, in micro-batches of 32, and takes the old log-probabilities from its own pass.
In the compiled mode, generation has a static cache, and each layer and the loss are compiled.
"""

import copy
import json
import sys
import time
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM

GROUP_SIZE = 8
MICRO_BATCH = 32


def token_loss(hidden: Tensor, head: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    logits = torch.nn.functional.linear(hidden, head).float()
    log_probs = logits.gather(-1, targets[..., None])[..., 0] - logits.logsumexp(-1)
    return -((log_probs - log_probs.detach()).exp() * weights).sum()


class Step:
    def __init__(self, request: dict[str, Any]) -> None:
        size, compiled = request["Model"], request["Mode"] == "compiled"
        self.request, self.vocab, self.on_gpu = request, size["Vocab"], request["Device"] == "cuda"
        self.model = LlamaForCausalLM(
            LlamaConfig(
                vocab_size=size["Vocab"],
                hidden_size=size["Hidden"],
                intermediate_size=size["FeedForward"],
                num_hidden_layers=size["Layers"],
                num_attention_heads=size["Heads"],
                num_key_value_heads=size["KVHeads"],
                max_position_embeddings=size["Context"],
                tie_word_embeddings=True,
            )
        )
        self.sampler = copy.deepcopy(self.model).to(torch.bfloat16 if self.on_gpu else torch.float)
        self.optimiser = torch.optim.AdamW(self.model.parameters(), 1e-5, fused=True)
        self.generation = GenerationConfig(
            do_sample=True,
            top_k=0,
            max_new_tokens=request["MaxTokens"],
            eos_token_id=list(range(0, self.vocab, request["StopGap"])),
            pad_token_id=0,
            cache_implementation="static" if compiled else None,
        )
        self.loss = torch.compile(token_loss) if compiled else token_loss
        if compiled:
            for layer in self.model.model.layers:
                layer.compile()

    def now(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def generate(self) -> Tensor:
        prompts = torch.randint(self.vocab, (self.request["Prompts"], self.request["PromptTokens"]))
        prompts = prompts.repeat_interleave(GROUP_SIZE, 0).to(self.request["Device"])
        return self.sampler.generate(
            prompts, attention_mask=torch.ones_like(prompts), generation_config=self.generation
        )

    def train(self, sequences: Tensor, live: Tensor) -> None:
        rows, start = torch.arange(len(live), device=live.device), self.request["PromptTokens"]
        rewards_differ = (rows // GROUP_SIZE + 1) * 3 % 8 >= 3
        weights = (rewards_differ * (rows % 2 * 2 - 1))[:, None] * live / live.sum()
        for ids, part in zip(sequences.split(MICRO_BATCH), weights.split(MICRO_BATCH), strict=True):
            with torch.autocast(self.request["Device"], torch.bfloat16, self.on_gpu):
                hidden = self.model.model(ids[:, :-1], use_cache=False).last_hidden_state
                head = self.model.lm_head.weight
                loss = self.loss(hidden[:, start - 1 :], head, ids[:, start:], part)
            loss.backward()

    @torch.no_grad()
    def optimise(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimiser.step()
        self.optimiser.zero_grad()
        for narrow, wide in zip(self.sampler.parameters(), self.model.parameters(), strict=True):
            narrow.copy_(wide)

    def run(self) -> dict[str, float]:
        start = self.now()
        sequences = self.generate()
        generated = self.now()
        stops = sequences[:, self.request["PromptTokens"] :] % self.request["StopGap"] == 0
        live = stops.cumsum(1) - stops.long() == 0
        self.train(sequences, live)
        trained = self.now()
        self.optimise()
        end = self.now()
        return {
            "Generate": generated - start,
            "Train": trained - generated,
            "Optimize": end - trained,
            "Step": end - start,
            "Positions": live.shape[1],
            "Tokens": live.sum().item(),
            "Bytes": torch.cuda.max_memory_allocated() if self.on_gpu else 0,
        }


def main() -> None:
    request = json.load(sys.stdin)
    if request["Rank"]:
        sys.exit("the peer has no LoRA")
    with torch.device(request["Device"]):
        step = Step(request)
    json.dump([step.run() for _ in range(request["Steps"])], sys.stdout)


if __name__ == "__main__":
    main()
