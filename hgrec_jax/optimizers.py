"""Optimizers whose schedule depends on the run's length, for the `optimizer` config key."""

import optax

__all__ = ["adam_cosine", "adam_step_decay"]


def adam_cosine(
    learning_rate: float, steps_per_epoch: int, epochs: int, *, weight_decay: float = 0.0
) -> optax.GradientTransformation:
    """AdamW that warms up over the first 3% of the run and falls to zero along a cosine."""
    steps = steps_per_epoch * epochs
    schedule = optax.warmup_cosine_decay_schedule(learning_rate / 10, learning_rate, steps * 3 // 100, steps)
    return optax.adamw(schedule, weight_decay=weight_decay)


def adam_step_decay(
    learning_rate: float, steps_per_epoch: int, epochs: int, *, factor: float = 0.96, every: int | None = None
) -> optax.GradientTransformation:
    """Adam whose rate is multiplied by `factor` after each epoch, or after `every` steps."""
    return optax.adam(
        optax.exponential_decay(learning_rate, every or steps_per_epoch, factor, staircase=True)
    )
