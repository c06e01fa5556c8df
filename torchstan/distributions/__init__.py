"""Subclasses of ``torch.distributions.Distribution`` whose ``log_prob`` is one fused kernel."""

from . import _kl  # noqa: F401
from .beta_binomial import *
from .beta_neg_binomial import *
from .dirichlet_multinomial import *
from .generalized_gamma import *
from .lkj import *
from .neg_binomial import *
from .primary_censored import *
from .student_t import *
