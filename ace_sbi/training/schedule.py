"""How long to train, and at what rate."""

from dataclasses import dataclass, field

from .._arrays import as_count

WARM_UP = 50
COOL_SHARE = 0.75  # A posterior sharpens only as the rate falls, so most steps are spent on that.
AMPLE_STEPS, MOST_DECAY = 5000, 0.3


@dataclass(frozen=True)
class Settings:
    """How to train. Without `steps`, the validation loss sets the length."""

    steps: int | None = None
    batch_size: int = 128
    learning_rate: float = 7e-3  # The peak.
    weight_decay: float = 0.01
    clip_norm: float | None = 1.0
    check_every: int = 100  # Steps between validations.
    min_steps: int = 200
    max_steps: int = 20_000
    tolerance: float = 0.065  # The gain in nats that is worth half as many steps again.
    patience: int | None = None  # Instead, stop after this many steps without any gain.
    data_weight: float = 1.0  # Of the mean loss on data, against the mean loss on latents.
    steady_below: float = 0.0  # Data components narrower than this pull less on their means.
    mixed_precision: bool = False  # Multiply in bfloat16 where the hardware is faster at it.
    small_steps: int = 0  # The first steps, whose gradients are plain enough from half a batch.
    even_steps: int = 0  # The first steps, in which the latents' mixtures keep equal weights.

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "check_every", "max_steps"):
            if (count := getattr(self, name)) is not None:
                as_count(count, name)


@dataclass
class History:
    """The loss curves, with one entry for each validation, and the step at which training ends."""

    end: int
    steps: list[int] = field(default_factory=list)
    training_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)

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

    def batch_size(self, step: int, settings: Settings) -> int:
        """Return the number of problems in a step."""
        return settings.batch_size // (2 if step < settings.small_steps else 1)

    def keeps_even(self, step: int, settings: Settings) -> bool:
        """Tell whether the components of the latents' mixtures are still held at equal weights.

        Left free, all but one for each blurred mode die early, and are missed when it splits.
        """
        return step < min(settings.even_steps, (1 - COOL_SHARE) * self.end)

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
        elif step >= settings.min_steps and self._recent_gain() < settings.tolerance:
            self.end = min(self.end, round(step / (1 - COOL_SHARE)))

    def _recent_gain(self) -> float:
        """Return how far the last third of the steps lowered the best validation loss."""
        earlier = sum(step <= 2 * self.step / 3 for step in self.steps)
        before = self.validation_loss[:-2][:earlier]  # One validation alone may be a fluke.
        return min(before, default=float("inf")) - min(self.validation_loss)
