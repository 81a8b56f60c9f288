"""Bayesian optimisation against Gaussian processes."""
