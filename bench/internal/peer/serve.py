"""The PyTorch peer of the benchmark: serve.py cpu|cuda eager|compile|liger|cce|trl.

It answers each line of JSON on its input with one on its output.
"""

import gc
import json
import os
import re
import sys
import time
import traceback
from typing import Any

import fused
import torch
from heads import OPS, HeadTask, Op, compiled_op
from llama import ModelTask

Message = dict[str, Any]


class Server:
    def __init__(self, device: str, mode: str) -> None:
        self.device = device
        self.mode = mode
        self.compiled = mode == "compile"
        self.task: HeadTask | ModelTask | None = None

    def hello(self, _: Message) -> Message:
        if self.mode in fused.DISTRIBUTIONS:
            return {"About": fused.about(self.mode)}
        config = torch.__config__.show()
        found = re.search(r"BLAS_INFO=(\w+)", config)
        blas = found[1] if found else "unknown BLAS"
        blas = {"mkl": "MKL", "open": "OpenBLAS"}.get(blas, blas)
        if blas == "generic" and "openblas" in loaded_libraries():
            blas = "OpenBLAS"
        if self.device == "cuda":
            torch.zeros(1, device=self.device)
            library = f"CUDA {torch.version.cuda}"
        else:
            library = f"{blas} and {torch.get_num_threads()} threads"
        return {"BLAS": blas, "About": f"PyTorch {torch.__version__} with {library}"}

    def warm(self, request: Message) -> Message:
        """Compile a job, and keep no memory for it."""
        self.load(request)
        self.drop()
        return {}

    def load(self, request: Message) -> Message:
        job = request["Job"]
        torch.manual_seed(0)
        if job["Kind"] == "model":
            self.task = ModelTask(job["Model"], self.device, self.compiled)
        else:
            self.task = HeadTask(job, self.device, self.op_of(job["Kind"]))
        self.call()
        return {}

    def op_of(self, kind: str) -> Op:
        if self.mode in fused.DISTRIBUTIONS:
            return fused.op_of(self.mode, kind)
        return compiled_op(OPS[kind]) if self.compiled else OPS[kind]

    def turn(self, request: Message) -> Message:
        seconds: list[float] = []
        begun = time.perf_counter()
        while not seconds or time.perf_counter() - begun < request["Seconds"]:
            start = time.perf_counter()
            self.call()
            seconds.append(time.perf_counter() - start)
        return {"Seconds": seconds}

    def finish(self, _: Message) -> Message:
        findings = self.loaded().findings()
        self.drop()
        return findings

    def loaded(self) -> HeadTask | ModelTask:
        if self.task is None:
            raise RuntimeError("no job is loaded")
        return self.task

    def call(self) -> None:
        self.loaded().step()
        if self.device == "cuda":
            torch.cuda.synchronize()

    def drop(self) -> None:
        self.task = None
        if self.device == "cuda":
            torch.cuda.empty_cache()

    def answer(self, request: Message) -> str:
        try:
            return json.dumps(getattr(self, request["Do"])(request), allow_nan=False)
        except Exception as error:  # noqa: BLE001 (one failed job must not end the rest)
            traceback.print_exc()
            failure = f"{type(error).__name__}: {error}".splitlines()[0]
        self.task = None
        gc.collect()
        self.drop()
        return json.dumps({"Failure": failure})


def loaded_libraries() -> str:
    if not os.path.exists("/proc/self/maps"):
        return ""
    with open("/proc/self/maps") as maps:
        return maps.read()


def settle() -> None:
    """Wait for idle workers to stop spinning, which would slow the next contender."""
    pause = 0.005
    for _ in range(100):
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 5:
            return


def main() -> None:
    device, mode = sys.argv[1:]
    # Whatever a library prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if mode == "compile":
        # Inductor would time whether to pad an odd vocabulary, which always pays,
        # and could misjudge it while other processes compile on the same card.
        import torch._inductor.config as inductor

        inductor.force_shape_pad = True
        torch._dynamo.config.recompile_limit = 64
    server = Server(device, mode)
    for line in sys.stdin:
        answer = server.answer(json.loads(line))
        if device == "cpu":
            settle()
        print(answer, file=answers, flush=True)


if __name__ == "__main__":
    main()
