"""Recognising sbi's priors by name, since importing sbi takes seconds."""

from typing import Any


def is_sbi(value: Any, *names: str) -> bool:
    """Return whether `value` is an instance of one of the named classes of sbi."""
    classes = type(value).__mro__
    return any(cls.__module__.startswith("sbi.") and cls.__name__ in names for cls in classes)


def unwrap(prior: Any) -> Any:
    """Strip the wrappers with which sbi's `process_prior` changes only types and shapes."""
    wrapped = is_sbi(prior, "PytorchReturnTypeWrapper", "OneDimPriorWrapper")
    return unwrap(prior.prior) if wrapped else prior


def is_restricted(prior: Any) -> bool:
    """Return whether sbi itself knows of a restriction inside this prior's box."""
    prior = unwrap(prior)
    members = prior.dists if is_sbi(prior, "MultipleIndependent") else []
    return is_sbi(prior, "RestrictedPrior") or any(map(is_restricted, members))
