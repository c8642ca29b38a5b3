"""The verdict that a benchmark ends with."""

from collections.abc import Sequence

Goal = tuple[bool, str]  # whether it is met, and the figure with its bound


def conclude(goals: Sequence[Goal]) -> int:
    """Prints a line for each goal, and gives the exit code."""
    for is_met, text in goals:
        print("met   " if is_met else "MISSED", text)
    return 0 if all(is_met for is_met, _ in goals) else 1
