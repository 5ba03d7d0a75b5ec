"""The length of a training run."""

from dataclasses import dataclass

from fewshot_unsup._utils.validation import check_counts, check_positive


@dataclass(frozen=True)
class Budget:
    """A number of steps or of minutes."""

    steps: int | None
    minutes: float | None

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.minutes is None):
            raise ValueError(f"Pass one of steps= and minutes=, got steps={self.steps} and minutes={self.minutes}.")
        if self.minutes is None:
            check_counts(steps=self.steps)
        else:
            check_positive(minutes=self.minutes)

    def __str__(self) -> str:
        return f"{self.steps} steps" if self.minutes is None else f"{self.minutes:g} minutes"

    def is_at_least(self, other: "Budget") -> bool:
        """Return whether this budget has the unit of `other` and is no smaller."""
        return (self.steps or 0) >= (other.steps or 0) and (self.minutes or 0) >= (other.minutes or 0)

    def get_progress(self, steps: int, seconds: float) -> float:
        """Return the fraction of the budget that is used, in [0, 1]."""
        return min(1.0, seconds / (60 * self.minutes) if self.minutes else steps / (self.steps or 1))
