"""Makes seeded random generators, and seeds the global ones for a while."""

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

AnyGenerator = torch.Generator | np.random.Generator | np.random.RandomState | random.Random

GLOBAL_GENERATORS = torch.default_generator, np.random.mtrand._rand, random._inst
_TURNS = threading.RLock()  # Threads share the generators, so they must take turns.


def seed_or_draw(seed: int | None) -> int:
    """Return `seed`, or without one a seed that `torch.manual_seed` governs."""
    if seed is None:
        return draw_seed(None)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be a whole number of 0 or more, or None, not {seed!r}.")
    return int(seed)


def draw_seed(generator: torch.Generator | None) -> int:
    """Draw a seed for something that takes one."""
    return int(torch.randint(2**62, (), generator=generator))


@contextmanager
def seeded(seed: int, others: Sequence[AnyGenerator] = ()) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and then put them back.

    Each of `others` gets a stream of its own, and is put back too.
    """
    with _TURNS, ExitStack() as undo:
        for number, other in enumerate(others):
            _reseed(other, draw_seed(generator_for(seed, number)), undo)
        if torch.cuda.is_initialized():
            for generator in torch.cuda.default_generators:
                _reseed(generator, seed, undo)
        elif torch.backends.cuda.is_built():
            # torch keeps this seed until CUDA starts, which may be within the block.
            torch.cuda.manual_seed_all(seed)
            undo.callback(torch.cuda.manual_seed_all, torch.initial_seed())
        _reseed(torch.default_generator, seed, undo)
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        yield


def _reseed(generator: AnyGenerator, seed: int, undo: ExitStack) -> None:
    if isinstance(generator, torch.Generator):
        undo.callback(generator.set_state, generator.get_state())
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        undo.callback(setattr, bits, "state", bits.state)
        bits.state = type(bits)(seed).state
    elif isinstance(generator, np.random.RandomState):
        undo.callback(generator.set_state, generator.get_state(legacy=False))
        generator.set_state(dict(type(generator._bit_generator)(seed).state))
    elif not isinstance(generator, random.SystemRandom):
        undo.callback(generator.setstate, generator.getstate())
        generator.seed(seed)


def generator_for(
    seed: int | None, *stream: int, device: str | torch.device = "cpu"
) -> torch.Generator:
    """Return a generator for one stream of a seed, such as one training step.

    The seed is hashed, so the stream is unrelated to that of `torch.manual_seed(seed)`.
    """
    state = np.random.SeedSequence(seed_or_draw(seed), spawn_key=stream).generate_state(1)
    return torch.Generator(device).manual_seed(int(state[0]))


def moved(generator: torch.Generator, device: torch.device) -> torch.Generator:
    """Return a CPU generator itself, or one on another device that it has seeded."""
    return generator if device.type == "cpu" else generator_for(draw_seed(generator), device=device)


def uniform(generator: torch.Generator, *shape: int) -> torch.Tensor:
    """Draw float32 values on [0, 1), whatever torch's default type is."""
    return torch.rand(shape, generator=generator, dtype=torch.float32, device=generator.device)


def integers(generator: torch.Generator, count: int, *shape: int) -> torch.Tensor:
    """Draw whole numbers from 0 to `count` - 1."""
    return torch.randint(count, shape, generator=generator, device=generator.device)
