"""The device names that every interface takes."""

import torch

from ._warnings import warn

Device = str | torch.device | None


def as_device(device: Device) -> torch.device:
    """Return the device on which to run a network.

    Args:
        device: "cpu" or None; "cuda", "cuda:1" and so on; or, as in sbi, "gpu" for whichever GPU
            there is. Apple's "mps" gives the CPU, with a warning.
    """
    if device == "gpu":
        device = "mps" if torch.backends.mps.is_available() else "cuda"
    names = "Use 'cpu', 'gpu', 'cuda', or 'cuda:1' and so on."
    try:
        chosen = torch.device("cpu" if device is None else device)
    except (RuntimeError, TypeError):
        raise ValueError(f"There is no device {device!r}. {names}") from None
    if chosen.type == "mps":
        warn("ACE needs float64, which Apple's GPU ('mps') lacks, so it runs on the CPU instead.")
    if chosen.type in ("cpu", "mps"):
        return torch.device("cpu")
    if chosen.type != "cuda":
        raise ValueError(f"ACE does not run on the device {device!r}. {names}")
    if (chosen.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(
            f"The device is {device!r}, but torch {torch.__version__} finds {count} CUDA GPUs. "
            "Use device='cpu', or check the driver and that this build of torch has CUDA."
        )
    return chosen
