"""Ready-made tasks for `fit`, each a pattern for a user's own."""

from .gaussian_process import KERNELS, covariance, gaussian_process_task

__all__ = ["KERNELS", "covariance", "gaussian_process_task"]
