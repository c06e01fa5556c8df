"""Registers with torch the KL divergences that have a closed form or a finite sum."""

import math

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, Normal, register_kl
from torch.nn.functional import logsigmoid

from .._engine.masking import finite_part
from ..special import gamma_p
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


def _factor_of_mean(law: MeanAndPrecision) -> str | None:
    """The parameter, if any, that is 0 where the mean is."""
    return next((name for name in ("mu", "probs") if name in law._given), None)


def _safe_log_mean(law: MeanAndPrecision) -> tuple[Tensor, Tensor]:
    """The log mean with 0 for -inf, and where that is."""
    is_zero = law._log_mean() == -math.inf
    if name := _factor_of_mean(law):
        law = law._in_double(**{name: torch.where(is_zero, 0.5, law._double(name))})
    return torch.where(is_zero, 0, law._log_mean()), is_zero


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
    # The stand-ins keep the cases that the last lines settle out of the gradients.
    is_empty = phi == 0
    p_wide, q_wide = (x._in_double(**{x._precision_name: torch.where(is_empty, 1, phi)}) for x in (p, q))
    (ours, is_point), (theirs, misses) = _safe_log_mean(p_wide), _safe_log_mean(q_wide)
    log_phi = p_wide._precision().log()
    log_p, log_q = logsigmoid(log_phi - ours), logsigmoid(ours - log_phi)
    rates = _log_mixture_over_weight(log_q, log_p, theirs - ours) + _log_mixture_over_weight(
        log_p, log_q, ours - theirs
    )
    from_zero = -q_wide.log_prob(phi.new_zeros(()))
    if name := _factor_of_mean(p):
        # Near 0 the divergence has a term mu log mu. gamma_p lends its value there, 0, and its slope, which
        # is infinite unless masked.
        steep = gamma_p(0.5, torch.where(is_point, p._double(name), 0))
        from_zero = from_zero + torch.where(misses, steep, -steep)
    divergence = torch.where(is_point, from_zero, torch.where(misses, math.inf, (ours + log_p).exp() * rates))
    # At fixed odds it is proportional to total_count, for which 1 stood in.
    divergence = torch.where(is_empty, phi * torch.where(is_empty, finite_part(divergence), 0), divergence)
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
