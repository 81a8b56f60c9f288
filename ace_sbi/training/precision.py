"""Mixed precision, on hardware that is faster at it."""

from functools import cache

import torch

from .schedule import Settings


def precision(settings: Settings, device: torch.device) -> torch.autocast:
    """Multiply in bfloat16 if the settings allow it and the hardware has it. Emulation is slow."""
    if not settings.mixed_precision:
        native = False
    elif device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and _processor_has_bfloat16()
    return torch.autocast(device.type, torch.bfloat16, native)


@cache
def _processor_has_bfloat16() -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):  # Before torch 2.11.
        return torch.cpu._is_avx512_bf16_supported()
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
