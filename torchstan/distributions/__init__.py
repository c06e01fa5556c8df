"""Subclasses of ``torch.distributions.Distribution`` whose ``log_prob`` is one fused kernel."""

from .beta_binomial import BetaBinomial
from .neg_binomial import NegativeBinomial2, NegativeBinomial2LogGLM

__all__ = ["BetaBinomial", "NegativeBinomial2", "NegativeBinomial2LogGLM"]
