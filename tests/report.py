"""Prints the tables in docs/accuracy.md: python -m tests.report"""

import torch

from . import cdf_table, table
from .exact import worst_scores
from .test_accuracy import DECADES


def print_table(ops, points_of):
    print("| kernel | float64 value | gradient | Hessian | float32 value | gradient |\n" + "|---" * 6 + "|")
    for op in ops:
        points = points_of(op)
        double, single = (worst_scores(op, points, dtype, "cpu") for dtype in (torch.float64, torch.float32))
        scores = " | ".join(f"{score:.1f}" for score, _ in double + single[:2])
        print(f"| `{op.name}` | {scores} |", flush=True)
    print()


def points(op, count, ranges):
    draws = [table.Draw(7, *decades) for decades in ranges]
    return [op.draw(draw) for draw in draws for _ in range(count)]


def in_float32(rows):
    """So that both dtypes share each exact answer, which for a cdf is slow to get."""
    return torch.tensor(rows, dtype=torch.float32).tolist()


if __name__ == "__main__":
    print_table(table.OPS, lambda op: points(op, 100, DECADES.values()))
    log_tails = [op for (_, form), op in cdf_table.OPS.items() if form > 0]
    print_table(log_tails, lambda op: in_float32(points(op, 20, [(-0.5, 1.3), (-8, 18)])))
