"""`Settings` and `History`: how long to train, and at what rate."""

from dataclasses import dataclass, field

from .._arrays import as_count

WARM_UP = 50
COOL_SHARE = 0.75  # A posterior sharpens only as the rate falls, so most steps are spent on that.
STALE = 1.5  # The best validation lies far back once the steps are this many times as many.
QUICK_END = 1.25
AMPLE_STEPS, MOST_DECAY = 5000, 0.3


@dataclass(frozen=True)
class Settings:
    """How to train. Without `steps`, the validation loss sets the length.

    Args:
        steps: A fixed number of steps.
        batch_size: The number of examples in a step.
        learning_rate: The peak rate, of Muon and of AdamW.
        weight_decay: Muon's. Without `steps`, it is stronger while the run may be a short one.
        clip_norm: The largest norm of a gradient, or None.
        check_every: The number of steps between validations.
        min_steps: The rate stays at its peak for at least this many steps.
        max_steps: The most steps in all.
        tolerance: The rate starts to fall once the last third of the steps gained fewer nats.
        patience: Instead, stop after this many steps without any gain.
        mixed_precision: Whether to multiply in bfloat16 where the hardware is faster at it.
        cuda_graph: Whether a step on a GPU is captured as a CUDA graph. Turn this off for a
            module whose shapes depend on values.

    Example:
        >>> settings = Settings(steps=2000, batch_size=64)
    """

    steps: int | None = None
    batch_size: int = 128
    learning_rate: float = 7e-3
    weight_decay: float = 0.01
    clip_norm: float | None = 1.0
    check_every: int = 100
    min_steps: int = 200
    max_steps: int = 20_000
    tolerance: float = 0.065
    patience: int | None = None
    mixed_precision: bool = False
    cuda_graph: bool = True

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "check_every", "max_steps"):
            if (count := getattr(self, name)) is not None:
                as_count(count, name)


@dataclass
class History:
    """The course of a training. The lists have one entry for each validation.

    Attributes:
        end: The step at which training ends.
        seed: The seed of the run.
        planned: The later end that was planned, if overfitting has brought it forward.
        steps: The number of steps taken.
        training_loss: The mean loss of the steps since the validation before.
        validation_loss: The loss of the averaged weights on held-out examples.
        seconds: The time since the validation before.
    """

    end: int
    seed: int = 0
    planned: int | None = None
    steps: list[int] = field(default_factory=list)
    training_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list, compare=False)

    @property
    def step(self) -> int:
        """The number of steps taken."""
        return self.steps[-1] if self.steps else 0

    @property
    def best_step(self) -> int:
        """The step with the lowest validation loss."""
        return min(zip(self.validation_loss, self.steps, strict=True))[1]

    def rate(self, step: int) -> float:
        """Return the share of the peak learning rate: up, level, then down to 0 at the end."""
        rising = (step + 1) / min(WARM_UP, self.end / 10)
        return min(rising, 1.0, (self.end - step) / (COOL_SHARE * self.end))

    def weight_decay(self, settings: Settings) -> float:
        """Return the weight decay, which is stronger as long as the run may be a short one.

        When gains run out early, the examples limit the accuracy and overfitting is the danger.
        When they last, the posterior is sharp, and decay would blur it.
        """
        if settings.steps is not None:
            return settings.weight_decay
        shortest = min(self.end, max(self.step, settings.min_steps) / (1 - COOL_SHARE))
        return min(MOST_DECAY, settings.weight_decay * max(1, AMPLE_STEPS / shortest) ** 2)

    def record(self, step: int, training: float, validation: float, settings: Settings) -> None:
        """Add a validation, and bring the end forward if the gains have run out."""
        self.steps.append(step)
        self.training_loss.append(training)
        self.validation_loss.append(validation)
        if settings.steps is not None:
            return
        if settings.patience is not None:
            if step - self.best_step >= settings.patience:
                self.end = step
            return
        planned = self.planned or self.end
        if step >= settings.min_steps and self.settled(settings):
            planned = min(planned, round(step / (1 - COOL_SHARE)))
        # A noisy loss looks like overfitting, so the rate first falls, and a new best undoes that.
        if self.planned is None and self._overfits(settings):
            self.planned, self.end = planned, min(planned, round(QUICK_END * step))
        elif self.planned is None or self.best_step == step:
            self.planned, self.end = None, planned

    def _overfits(self, settings: Settings) -> bool:
        """Tell whether the best lies far back, and the loss is plainly worse and not falling."""
        losses = self.validation_loss
        if self.step < max(settings.min_steps, STALE * self.best_step) or len(losses) < 5:
            return False
        return min(losses[-3:]) > min(losses) + settings.tolerance / 2 and losses[-1] > losses[-3]

    def settled(self, settings: Settings) -> bool:
        """Tell whether the last third of the steps gained less than the tolerance."""
        earlier = sum(step <= 2 * self.step / 3 for step in self.steps)
        before = self.validation_loss[:-2][:earlier]  # One validation alone may be a fluke.
        return min(before, default=float("inf")) - min(self.validation_loss) < settings.tolerance
