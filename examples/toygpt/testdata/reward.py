"""A program for toygpt's -reward-command: it pays for the right answer."""

import json
import sys

for line in sys.stdin:
    task = json.loads(line)
    right = not task["truncated"] and task["completion"].strip() == task["answer"]
    print(json.dumps({"reward": float(right)}), flush=True)
