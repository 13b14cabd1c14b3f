"""A reward program that scores the rows of tasks.py by reasoning-gym's own rules."""

import json
import sys

import reasoning_gym
from reasoning_gym.utils import extract_answer


def answer_of(completion: str) -> str:
    """Returns what is in the last <answer> tag, or else the last word."""
    words = completion.rstrip(". \n").split() or [""]
    return extract_answer(completion) or words[-1]


def main() -> None:
    for line in sys.stdin:
        task = json.loads(line)
        dataset = reasoning_gym.create_dataset(**task["recipe"])
        answer = answer_of(task["completion"])
        reward = 0.0 if task["truncated"] else dataset.score_answer(answer, dataset[0])
        print(json.dumps({"id": task["id"], "reward": reward}), flush=True)


if __name__ == "__main__":
    main()
