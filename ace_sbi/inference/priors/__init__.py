"""Users' priors: taking them in, checking draws against them, changing and storing them."""

from .change import change_prior
from .prior import Prior

__all__ = ["Prior", "change_prior"]
