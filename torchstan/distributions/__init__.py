"""Subclasses of ``torch.distributions.Distribution`` whose ``log_prob`` is one fused kernel."""

from .beta_binomial import *
from .neg_binomial import *
