"""A game with state: the model must say "yes" and then "no"."""

import json
import sys

wanted: dict[int, list[str]] = {}
for line in sys.stdin:
    request = json.loads(line)
    episode = request["episode"]
    left = wanted.setdefault(episode, ["yes", "no"])
    if request["messages"][-1]["content"] == left[0]:
        left.pop(0)
    answer = {"episode": episode}
    if left and not request.get("truncated"):
        answer["messages"] = [{"role": "user", "content": f"say {left[0]}"}]
    else:
        answer["reward"] = 1 - len(wanted.pop(episode)) / 2
    print(json.dumps(answer), flush=True)
