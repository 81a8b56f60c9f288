"""Mixed precision, on hardware that is faster at it."""

import torch

from .schedule import Settings


def precision(settings: Settings, device: torch.device) -> torch.autocast:
    """Multiply in bfloat16 if the settings allow it and the hardware has it. Emulation is slow."""
    if not settings.mixed_precision:
        native = False
    elif device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, native)
