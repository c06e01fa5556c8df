"""Registers with torch the KL divergences that have a closed form or a finite sum."""

import math

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, Normal, register_kl
from torch.nn.functional import logsigmoid

from ..functional import neg_binomial_2_log_lpmf
from ._base import where_above
from .beta_binomial import BetaBinomial
from .neg_binomial import MeanAndPrecision
from .student_t import MultivariateStudentT, StudentT


def _log_mixture_over_weight(log_weight: Tensor, log_rest: Tensor, shift: Tensor) -> Tensor:
    """log(rest + weight e^shift) / weight, where the weight and the rest sum to 1 and either may vanish."""
    weight, growth = log_weight.exp(), shift.clamp(max=700).expm1()
    x = weight * growth
    is_tiny, is_far = x.abs() < 1e-5, (x < -0.5) | (shift > 700)
    far = torch.logaddexp(torch.where(is_far, log_rest, 0), torch.where(is_far, log_weight + shift, 0))
    logarithm = torch.where(is_far, far, torch.where(is_far, 0, x).log1p())
    return torch.where(is_tiny, growth * (1 - x / 2 + x * x / 3), logarithm / torch.where(is_tiny, 1, weight))


@register_kl(MeanAndPrecision, MeanAndPrecision)
def _between_negative_binomials(p: MeanAndPrecision, q: MeanAndPrecision) -> Tensor:
    """phi log(p / p') + mu log(q / q'), where the two share phi and p = 1 - q = phi / (mu + phi)."""
    phi, other = p._precision(), q._precision()
    # Two tensors that are merely equal each have a derivative, which has no closed form.
    is_shared = p._given[p._precision_name] is q._given[q._precision_name]
    if not is_shared and (phi.requires_grad or other.requires_grad or (phi != other).any()):
        raise NotImplementedError(
            "the divergence of two negative binomials has a closed form only where they share their shape or "
            "precision; if that needs a gradient, give both the same tensor"
        )
    log_mean, other_log_mean = p._log_mean(), q._log_mean()
    # The stand-ins keep the cases that the last line settles out of the gradients.
    is_point, misses = log_mean == -math.inf, other_log_mean == -math.inf
    ours, theirs = (torch.where(is_point | misses, 0, x) for x in (log_mean, other_log_mean))
    phi = torch.where(phi == 0, 1, phi)
    log_p, log_q = logsigmoid(phi.log() - ours), logsigmoid(ours - phi.log())
    rates = _log_mixture_over_weight(log_q, log_p, theirs - ours) + _log_mixture_over_weight(
        log_p, log_q, ours - theirs
    )
    from_zero = -neg_binomial_2_log_lpmf(0, other_log_mean, phi)
    divergence = torch.where(is_point, from_zero, torch.where(misses, math.inf, (ours + log_p).exp() * rates))
    return p._rounded(divergence).expand(torch.broadcast_shapes(p.batch_shape, q.batch_shape))


@register_kl(BetaBinomial, BetaBinomial)
def _between_beta_binomials(p: BetaBinomial, q: BetaBinomial) -> Tensor:
    """The sum over p's support, so time and memory grow with its largest ``total_count``."""
    counts = p._counts()
    ours, theirs = p._log_masses(counts), q._log_masses(counts)
    is_covered = p._double("total_count") <= q._double("total_count")
    terms = ours.exp() * torch.where((ours == -math.inf) | (theirs == -math.inf), 0, ours - theirs)
    divergence = torch.where(is_covered, terms.sum(-1), math.inf)
    return p._rounded(divergence).expand(torch.broadcast_shapes(p.batch_shape, q.batch_shape))


def _from_student(p: StudentT | MultivariateStudentT, log_density_at_loc: Tensor, spread: Tensor) -> Tensor:
    """-entropy - E log q for a normal q. ``spread`` is the trace of q's precision times p's scale matrix."""
    return where_above(2, p.df, lambda df: (1 + 2 / (df - 2)) * spread / 2 - log_density_at_loc - p.entropy())


@register_kl(StudentT, Normal)
def _student_from_normal(p: StudentT, q: Normal) -> Tensor:
    return _from_student(p, q.log_prob(p.loc), (p.scale / q.scale).square())


@register_kl(MultivariateStudentT, MultivariateNormal)
def _multivariate_student_from_normal(p: MultivariateStudentT, q: MultivariateNormal) -> Tensor:
    whitened = torch.linalg.solve_triangular(q.scale_tril, p.scale_tril, upper=False)
    return _from_student(p, q.log_prob(p.loc), whitened.square().sum((-2, -1)))
