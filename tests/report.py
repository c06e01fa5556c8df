"""Prints the table in docs/accuracy.md: python -m tests.report"""

import torch

from .exact import worst_scores
from .table import OPS, Draw
from .test_accuracy import DECADES

POINTS = 100

if __name__ == "__main__":
    print("| kernel | float64 value | gradient | Hessian | float32 value | gradient |\n" + "|---" * 6 + "|")
    for op in OPS:
        draws = [Draw(7, *decades) for decades in DECADES.values()]
        points = [op.draw(draw) for draw in draws for _ in range(POINTS)]
        double, single = (worst_scores(op, points, dtype, "cpu") for dtype in (torch.float64, torch.float32))
        print(
            f"| `{op.name}` |",
            " | ".join(f"{score:.1f}" for score, _ in double + single[:2]),
            "|",
            flush=True,
        )
