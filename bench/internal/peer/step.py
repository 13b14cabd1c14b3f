"""The step of bench/step in transformers. It reads a request and writes its times, as JSON.

The weights are float32, with a bfloat16 copy for generation in that precision. Training pads the
sequences, in micro-batches, and takes the old log-probabilities from its own pass.
In the compiled mode, generation has a static cache, and each layer and the loss are compiled.
The trl mode runs TRL's GRPOTrainer, and tells only the time of the whole step.
"""

import contextlib
import copy
import json
import resource
import sys
import tempfile
import time
from typing import Any

import torch
from shapes import config_of
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

GROUP_SIZE = 8
MICRO_BATCH = {"cuda": 32, "cpu": 16}


def token_loss(
    hidden: Tensor, head: Tensor, targets: Tensor, weights: Tensor
) -> Tensor:
    logits = torch.nn.functional.linear(hidden, head).float()
    log_probs = logits.gather(-1, targets[..., None])[..., 0] - logits.logsumexp(-1)
    return -((log_probs - log_probs.detach()).exp() * weights).sum()


class Step:
    def __init__(self, request: dict[str, Any]) -> None:
        size, compiled = request["Model"], request["Mode"] == "compiled"
        self.request, self.vocab, self.on_gpu = (
            request,
            size["Vocab"],
            request["Device"] == "cuda",
        )
        config = AutoConfig.for_model(**config_of(size))
        self.model = AutoModelForCausalLM.from_config(config)
        self.micro_batch = MICRO_BATCH[request["Device"]]
        self.rounded, self.sampler = request["BFloat16"], self.model
        if self.rounded:
            self.sampler = copy.deepcopy(self.model).to(torch.bfloat16)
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
        prompts = torch.randint(
            self.vocab, (self.request["Prompts"], self.request["PromptTokens"])
        )
        prompts = prompts.repeat_interleave(GROUP_SIZE, 0).to(self.request["Device"])
        return self.sampler.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            generation_config=self.generation,
        )

    def rewards(self, count: int) -> Tensor:
        rows, equal = (
            torch.arange(count, device=self.model.device),
            self.request["EqualGroups"],
        )
        return ((rows // GROUP_SIZE + 1) * equal % 8 >= equal) * (rows % 2 * 2.0 - 1)

    def peak_memory(self) -> int:
        if self.on_gpu:
            return int(torch.cuda.max_memory_allocated())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return 1024 * peak if sys.platform == "linux" else peak

    def train(self, sequences: Tensor, live: Tensor) -> None:
        start = self.request["PromptTokens"]
        weights = self.rewards(len(live))[:, None] * live / live.sum()
        for ids, part in zip(
            sequences.split(self.micro_batch),
            weights.split(self.micro_batch),
            strict=True,
        ):
            with torch.autocast(self.request["Device"], torch.bfloat16, self.rounded):
                hidden = self.model.model(
                    ids[:, :-1], use_cache=False
                ).last_hidden_state
                head = self.model.lm_head.weight
                loss = self.loss(hidden[:, start - 1 :], head, ids[:, start:], part)
            loss.backward()

    @torch.no_grad()
    def optimise(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimiser.step()
        self.optimiser.zero_grad()
        for rounded, master in zip(
            self.sampler.parameters(), self.model.parameters(), strict=True
        ):
            rounded.copy_(master)  # which does nothing if they are one

    def run(self) -> dict[str, float]:
        start = self.now()
        sequences = self.generate()
        generated = self.now()
        stops = (
            sequences[:, self.request["PromptTokens"] :] % self.request["StopGap"] == 0
        )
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
            "Bytes": self.peak_memory(),
        }


def run_trl(step: Step) -> list[dict[str, float]]:
    import datasets
    import tokenizers
    import transformers
    import trl

    request, ends, lengths = step.request, [], []
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"t{i}": i for i in range(step.vocab)}, "t1")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    size = (request["Steps"] * request["Prompts"], request["PromptTokens"])
    prompts = [
        " ".join(f"t{i}" for i in ids)
        for ids in torch.randint(1, step.vocab, size).tolist()
    ]

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        lengths.append([len(ids) for ids in completion_ids])
        return list(step.rewards(len(completion_ids)).tolist())

    class Clock(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            ends.append(step.now())

        on_step_end = on_train_begin

    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(sys.stderr):
        config = trl.GRPOConfig(
            output_dir=out,
            use_cpu=not step.on_gpu,
            bf16=step.rounded,
            gradient_checkpointing=False,
            per_device_train_batch_size=step.micro_batch,
            gradient_accumulation_steps=request["Prompts"]
            * GROUP_SIZE
            // step.micro_batch,
            num_generations=GROUP_SIZE,
            max_completion_length=request["MaxTokens"],
            generation_kwargs={"eos_token_id": step.generation.eos_token_id},
            max_steps=request["Steps"],
            save_strategy="no",
            disable_tqdm=True,
        )
        trl.GRPOTrainer(
            model=step.model,
            args=config,
            train_dataset=datasets.Dataset.from_dict({"prompt": prompts}),
            processing_class=transformers.PreTrainedTokenizerFast(
                tokenizer_object=words, eos_token="t0", pad_token="t0"
            ),
            reward_funcs=reward,
            callbacks=[Clock()],
        ).train()
    return [
        {
            "Step": end - start,
            "Positions": max(n),
            "Tokens": sum(n),
            "Bytes": step.peak_memory(),
        }
        for start, end, n in zip(ends[:-1], ends[1:], lengths, strict=True)
    ]


def main() -> None:
    request = json.load(sys.stdin)
    if request["Rank"]:
        sys.exit("the peer has no LoRA")
    if request["Device"] == "cpu":
        torch.set_num_threads(request["Threads"])
    with torch.device(request["Device"]):
        step = Step(request)
    if request["Mode"] == "trl":
        json.dump(run_trl(step), sys.stdout)
    else:
        json.dump([step.run() for _ in range(request["Steps"])], sys.stdout)


if __name__ == "__main__":
    main()
