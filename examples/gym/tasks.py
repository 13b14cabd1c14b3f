"""Writes train.jsonl and test.jsonl with the questions of a reasoning-gym task."""

import argparse
import json
from pathlib import Path

import reasoning_gym


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the task, such as chain_sum")
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--settings",
        type=json.loads,
        default={},
        help="the task's settings, as a JSON object",
    )
    parser.add_argument(
        "--size", type=int, default=1000, help="questions to draw; a tenth are held out"
    )
    args = parser.parse_args()

    # A row holds what makes its entry again, since not every entry can be written as JSON.
    # It is kept under its question, so that no held-out question is also trained on.
    rows: dict[str, str] = {}
    for seed in range(args.size):
        recipe = {"name": args.name, "seed": seed, "size": 1, **args.settings}
        question = reasoning_gym.create_dataset(**recipe)[0]["question"]
        row = {"messages": [{"role": "user", "content": question}], "recipe": recipe}
        rows[question] = json.dumps(row) + "\n"

    lines = list(rows.values())
    held_out = len(lines) // 10
    args.folder.mkdir(parents=True, exist_ok=True)
    (args.folder / "test.jsonl").write_text("".join(lines[:held_out]))
    (args.folder / "train.jsonl").write_text("".join(lines[held_out:]))


if __name__ == "__main__":
    main()
