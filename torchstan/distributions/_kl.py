"""Registers with torch the KL divergences that have a closed form or a finite sum."""

import math

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, Normal, register_kl

from .beta_binomial import BetaBinomial
from .neg_binomial import MeanAndPrecision
from .student_t import MultivariateStudentT, StudentT


@register_kl(MeanAndPrecision, MeanAndPrecision)
def _between_negative_binomials(p: MeanAndPrecision, q: MeanAndPrecision) -> Tensor:
    """mu log(mu / mu') - (mu + phi) log((mu + phi) / (mu' + phi)), where the two share phi."""
    phi, other = p._precision(), q._precision()
    # Two tensors that are merely equal each have a derivative, which has no closed form.
    is_shared = p._given[p._precision_name] is q._given[q._precision_name]
    if not is_shared and (phi.requires_grad or other.requires_grad or (phi != other).any()):
        raise NotImplementedError(
            "the divergence of two negative binomials has a closed form only where they share their shape or "
            "precision; if that needs a gradient, give both the same tensor"
        )
    mean, log_mean, other_mean = p._mean(), p._log_mean(), q._mean()
    is_poisson, gap = phi == math.inf, mean - other_mean
    finite = torch.where(is_poisson | (phi == 0), 1, phi)
    ratio = (mean + finite) / (other_mean + finite)
    log_ratio = torch.where(ratio < 0.5, ratio.log(), (gap / (other_mean + finite)).clamp(min=-0.75).log1p())
    counted = mean * torch.where(mean == 0, 0, log_mean - q._log_mean())
    divergence = counted - torch.where(is_poisson, gap, (mean + finite) * log_ratio)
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
    df = p.df
    inflation = torch.where(df > 2, 1 + 2 / torch.where(df > 2, df - 2, 1), 1)
    return torch.where(df > 2, inflation * spread / 2 - log_density_at_loc - p.entropy(), math.inf)


@register_kl(StudentT, Normal)
def _student_from_normal(p: StudentT, q: Normal) -> Tensor:
    return _from_student(p, q.log_prob(p.loc), (p.scale / q.scale).square())


@register_kl(MultivariateStudentT, MultivariateNormal)
def _multivariate_student_from_normal(p: MultivariateStudentT, q: MultivariateNormal) -> Tensor:
    whitened = torch.linalg.solve_triangular(q.scale_tril, p.scale_tril, upper=False)
    return _from_student(p, q.log_prob(p.loc), whitened.square().sum((-2, -1)))
