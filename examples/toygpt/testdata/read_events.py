"""Checks that TensorBoard reads from a run's folder what its JSON Lines logs say."""

import json
import math
import sys
from collections import defaultdict
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def main(run: Path) -> None:
    logged: dict[str, dict[int, float]] = defaultdict(dict)
    for name in ("metrics.jsonl", "times.jsonl"):
        for line in (run / name).read_text().splitlines():
            record = json.loads(line)
            step = record.pop("step")
            for key, value in record.items():
                logged[key][step] = value
    assert any(logged["reward/command"].values()), "the reward never paid"

    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert sorted(events.Tags()["scalars"]) == sorted(logged), events.Tags()
    for key, want in logged.items():
        got = events.Scalars(key)
        assert [event.step for event in got] == list(want), key
        assert all(
            math.isclose(event.value, want[event.step], rel_tol=1e-6) for event in got
        ), key
    print(f"TensorBoard reads all {len(logged)} metrics.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
