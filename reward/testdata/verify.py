"""Adds the verdict of math-verify to each pair of a completion and an answer, from standard input."""

import json
import sys

from math_verify import parse, verify


def delimited(answer: str) -> str:
    """math-verify reads LaTeX only between delimiters, and its manual says to add them to a bare answer."""
    worked = "\\boxed" in answer or "####" in answer
    return answer if worked else f"${answer}$"


for line in sys.stdin:
    pair = json.loads(line)
    pair["right"] = verify(parse(delimited(pair["answer"])), parse(pair["completion"]))
    print(json.dumps(pair))
