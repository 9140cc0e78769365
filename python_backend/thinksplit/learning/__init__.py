"""Fitting a family to a model: a known one if it reads what the template writes, or a new one."""

from thinksplit.learning.fitting import fit_family

__all__ = ["fit_family"]
