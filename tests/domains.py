"""The domain of every public function and class, and random arguments in and out of it.

Where there are several ways to give the parameters, a table has a list of domains.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch

from torchstan.distributions import GeneralizedGamma

inf, nan = math.inf, math.nan


class Numbers:
    """Random tensors of one dtype. They are made in float64 on the CPU, and rounded."""

    def __init__(self, seed, dtype):
        self.generator, self.dtype = torch.Generator().manual_seed(seed), dtype
        self.size = 1 + self.below(5)  # K, for vectors and matrices
        self.wildness = (0.1, 0.5, 1.0)[self.below(3)]

    def below(self, limit):
        return int(torch.randint(limit, (), generator=self.generator))

    def uniform(self, shape):
        return torch.rand(shape, generator=self.generator, dtype=torch.float64)

    def either(self, chance, rare, usual):
        return torch.where(self.uniform(usual.shape) < chance, rare, usual)

    def among(self, choices, shape):
        return torch.tensor(choices, dtype=torch.float64)[(self.uniform(shape) * len(choices)).long()]

    def positive(self, shape):
        """Everyday numbers, those of any exponent, and the ends of the range."""
        info = torch.finfo(self.dtype)
        least = info.tiny * info.eps
        anywhere = (math.log(least) + self.uniform(shape) * (math.log(info.max) - math.log(least))).exp()
        ends = self.among([least, info.tiny, info.eps, 0.5, 1 - info.eps / 2, 1, 2, info.max], shape)
        large = (self.uniform(shape) * 80 - 40).exp()
        wild = self.either(0.2, ends, self.either(0.3, large, anywhere.clamp(max=info.max)))
        return self.either(self.wildness, wild, (self.uniform(shape) * 6 - 3).exp())

    def real(self, shape):
        return self.positive(shape) * self.among([-1, -1, 0, 1, 1], shape)

    def count(self, shape):
        return self.either(0.9, self.positive(shape).floor(), self.positive(shape))

    def unit(self, shape):
        small = self.positive(shape)
        small = torch.where(small > 1, 1 / small, small)
        return self.either(0.3, 1 - small, small)

    def spoil(self, tensor, chance):
        special = self.among([0, -0.0, inf, -inf, nan], tensor.shape)
        return self.either(chance, self.either(0.3, self.real(tensor.shape), special), tensor).to(self.dtype)

    def factor(self, batch):
        """Of a well-conditioned correlation matrix, whose small entries have any exponent."""
        shape = (*batch, self.size, self.size)
        factor = (self.unit(shape) * self.among([-0.5, 0.5], shape)).tril(-1) + torch.eye(self.size)
        return factor / factor.norm(dim=-1, keepdim=True)

    def correlations(self, batch):
        factor = self.factor(batch)
        product = (factor @ factor.mT).tril(-1)
        return product + product.mT + torch.eye(self.size)

    def covariance(self, batch):
        scales = self.positive((*batch, self.size, 1)).sqrt()
        return self.correlations(batch) * (scales * scales.mT)

    def laid_out(self, tensor):
        """With its dimensions in a random order in memory, and gaps of NaN between its elements."""
        order = torch.randperm(tensor.ndim, generator=self.generator).tolist()
        permuted = tensor.permute(order)
        spaced = tensor.new_full((*permuted.shape, 1 + self.below(3)), nan)[..., -1].copy_(permuted)
        return spaced.permute([order.index(dim) for dim in range(tensor.ndim)])


@dataclass(frozen=True)
class Kind:
    draw: Callable  # of Numbers and a batch shape: mostly valid values
    is_valid: Callable  # of float64 values. For a scalar or a vector, all others are invalid.
    own_dims: int = 0
    is_count: bool = False

    def vectors(self, length=lambda size: size):
        return Kind(
            lambda numbers, batch: self.draw(numbers, (*batch, length(numbers.size))),
            lambda x: self.is_valid(x).all(-1),
            1,
            self.is_count,
        )


def is_well_conditioned(matrix):
    scale = matrix.diagonal(0, -2, -1).sqrt().unsqueeze(-1)
    scaled = matrix / scale / scale.mT
    is_finite = scaled.isfinite().all((-2, -1)) & (matrix == matrix.mT).all((-2, -1))
    return is_finite & (torch.linalg.eigvalsh(scaled.nan_to_num(0, 0, 0).clamp(-2, 2))[..., 0] > 1e-3)


def is_factor(matrix):
    """With rows of any scale."""
    rows = matrix / matrix.diagonal(0, -2, -1).unsqueeze(-1)
    is_lower = (matrix == matrix.tril()).all((-2, -1)) & (matrix.diagonal(0, -2, -1) > 0).all(-1)
    return is_lower & (rows.abs() <= 1).all((-2, -1))


def has_unit_diagonal(matrix):
    return ((matrix.diagonal(0, -2, -1) - 1).abs() < 1e-7).all(-1)


POSITIVE = Kind(Numbers.positive, lambda x: (x > 0) & (x < inf))
POSITIVE_OR_INF = Kind(Numbers.positive, lambda x: x > 0)
NONNEGATIVE = Kind(Numbers.positive, lambda x: (x >= 0) & (x < inf))
NONNEGATIVE_OR_INF = Kind(Numbers.positive, lambda x: x >= 0)
FINITE = Kind(Numbers.real, torch.isfinite)
BELOW_INF = Kind(Numbers.real, lambda x: x < inf)
ANY = Kind(Numbers.real, lambda x: ~x.isnan())
UNIT = Kind(Numbers.unit, lambda x: (x >= 0) & (x <= 1))
BELOW_ONE = Kind(Numbers.unit, lambda x: (x >= 0) & (x < 1))
CORRELATION = Kind(
    lambda numbers, shape: numbers.unit(shape) * numbers.among([-1, 1], shape), lambda x: x.abs() <= 1
)
COUNT = Kind(Numbers.count, ANY.is_valid, is_count=True)
TRIALS = Kind(Numbers.count, NONNEGATIVE.is_valid, is_count=True)
WHOLE = Kind(
    lambda numbers, shape: numbers.count(shape).floor(),
    lambda x: TRIALS.is_valid(x) & (x == x.floor()),
    is_count=True,
)
PACKED = ANY.vectors(lambda size: size * (size - 1) // 2)
UNIT_FACTOR = Kind(Numbers.factor, lambda x: is_factor(x) & ((x.norm(dim=-1) - 1).abs() < 1e-7).all(-1), 2)
FACTOR = Kind(lambda n, batch: n.factor(batch) * n.positive((*batch, n.size, 1)), is_factor, 2)
CORRELATIONS = Kind(Numbers.correlations, lambda x: is_well_conditioned(x) & has_unit_diagonal(x), 2)
COVARIANCE = Kind(Numbers.covariance, is_well_conditioned, 2)
# A regression's x has no batch but its rows, and its beta none along them.
DESIGN = Kind(lambda n, batch: n.real((batch[-1], n.size)), lambda x: x.isfinite().all(-1), 1)
COEFFICIENTS = Kind(lambda n, batch: n.real((*batch[:-1], n.size)), lambda x: x.isfinite().all(-1, True), 1)


@dataclass(frozen=True)
class Domain:
    kinds: dict  # by the argument's name
    # Each takes the dtype and the float64 arguments by name.
    joint: Callable = lambda dtype, **_: True  # a further condition of validity
    in_range: Callable = lambda dtype, **_: True  # where the docs promise a number for valid arguments
    fixed: dict = field(default_factory=dict)
    regroup: Callable = dict  # from the arguments by name to the keywords of the call

    def call(self, function, arguments, **options):
        return function(**self.regroup(**arguments), **self.fixed, **options)

    def draw(self, numbers, batch, chance):
        """Arguments that broadcast to at most the batch. An entry is any number at all with the chance."""

        def own_batch(kind):
            if kind in (DESIGN, COEFFICIENTS) or numbers.below(2):
                return batch
            return tuple(size if numbers.below(2) else 1 for size in batch)[numbers.below(len(batch) + 1) :]

        return {
            name: numbers.spoil(kind.draw(numbers, own_batch(kind)), chance / numbers.size**kind.own_dims)
            for name, kind in self.kinds.items()
        }

    def judge(self, arguments, dtype):
        """For each element of the batch: whether it is valid and in range, invalid, or out of range."""
        wide = {name: x.double() for name, x in arguments.items()}
        valid = torch.as_tensor(self.joint(dtype, **wide))
        invalid = ~valid
        for name, kind in self.kinds.items():
            own = kind.is_valid(wide[name])
            valid, invalid = valid & own, invalid | (~own & (kind.own_dims < 2))
        in_range = torch.as_tensor(self.in_range(dtype, **wide))
        return valid & in_range, invalid, ~in_range


def product_is_in_range(dtype, x, alpha, beta, **_):
    return beta.abs() @ x.abs().mT + alpha.abs().nan_to_num(posinf=0) < torch.finfo(dtype).max / 2


def are_moderate(dtype, scales):
    limit = 1e140 if dtype is torch.float64 else 1e17
    return ((scales > 1 / limit) & (scales < limit)).all(-1)


def scales_are_in_range(dtype, **arguments):
    """The conditions of the reference's table of ranges, for the arguments that have these names."""
    rules = {
        **each_of("L scale_tril", lambda x: are_moderate(dtype, x.diagonal(0, -2, -1))),
        **each_of("Sigma scale_matrix", lambda x: are_moderate(dtype, x.diagonal(0, -2, -1).sqrt())),
        "scale": lambda x: are_moderate(dtype, x.unsqueeze(-1)),
        "sigma": lambda x: are_moderate(torch.float64, x),
        **each_of("nu df", lambda x: x > 1e4 * torch.finfo(dtype).tiny),
        "eta": lambda x: x < 1e300,
    }
    return functools.reduce(
        torch.logical_and, [rules[key](x) for key, x in arguments.items() if key in rules]
    )


def scaled(**kinds):
    return Domain(kinds, in_range=scales_are_in_range)


def covariance_is_in_range(dtype, x):
    return are_moderate(dtype, x[..., -int(math.sqrt(2 * x.shape[-1])) :].exp())


def totals_are_in_range(dtype, **arguments):
    return sum(x.abs().sum(-1) if key != "total_count" else x for key, x in arguments.items()) < 1e308


def is_wider_than_rounding(dtype, n=None, **parameters):
    """For the beta mixtures' tails."""
    return functools.reduce(torch.minimum, [*parameters.values(), *[n] * (n is not None)]) < 1e29


def of(**kinds):
    return Domain(kinds)


def each_of(names, domain):
    return dict.fromkeys(names.split(), domain)


def law(name, in_range=Domain.in_range, **kinds):
    tails = {f"{name}_{form}": Domain(kinds, in_range=in_range) for form in ("cdf", "lcdf", "lccdf")}
    return {f"{name}_{'lpdf' if 'y' in kinds else 'lpmf'}": Domain(kinds), **tails}


REGRESSION = {"x": DESIGN, "alpha": BELOW_INF, "beta": COEFFICIENTS, "phi": POSITIVE_OR_INF}
STUDENT_VECTORS = {"y": ANY.vectors(), "nu": POSITIVE_OR_INF, "mu": FINITE.vectors()}
SCALES = {"mu": FINITE.vectors(), "sigma": POSITIVE.vectors()}

DELAYS = {
    "lognormal": ({"mu": FINITE, "sigma": POSITIVE}, torch.distributions.LogNormal),
    "gamma": ({"shape": POSITIVE, "rate": POSITIVE}, torch.distributions.Gamma),
    "weibull": (
        {"shape": POSITIVE, "scale": POSITIVE},
        lambda k, scale, **options: torch.distributions.Weibull(scale, k, **options),
    ),
    "gengamma": ({"shape": POSITIVE, "scale": POSITIVE, "k": POSITIVE}, GeneralizedGamma),
}


def often(value, kind):
    return replace(kind, draw=lambda n, batch: n.either(0.6, torch.tensor(value), kind.draw(n, batch)))


WINDOWS = {
    "pwindow": NONNEGATIVE,
    "L": often(0.0, ANY),
    "D": often(inf, POSITIVE_OR_INF),
    "growth_rate": often(0.0, FINITE),
}


def windows_fit(dtype, pwindow, L, D, growth_rate, **_):
    return (L < D) & ((growth_rate * pwindow).abs() <= 500)


def shapes_are_in_range(dtype, shape=1.0, k=1.0, mu=0.0, **_):
    return (torch.as_tensor(shape) > 1e-300) & (k > 1e-300) & (abs(mu) < 1e30)


def for_each_delay(kinds, regroup, **fixed):
    """``regroup`` takes the law's name and the tuple of its parameters."""

    def domain(dist, parameters):
        def keywords(**arguments):
            return regroup(dist, tuple(arguments.pop(name) for name in parameters)) | arguments

        return Domain({**WINDOWS, **kinds, **parameters}, windows_fit, shapes_are_in_range, fixed, keywords)

    return [domain(dist, parameters) for dist, (parameters, _) in DELAYS.items()]


def by_name(dist, params):
    return {"dist": dist, "params": params}


def as_distribution(dist, params):
    return {"delay": DELAYS[dist][1](*params, validate_args=False)}


SPECIAL = {
    "digamma_diff": of(x=POSITIVE, d=NONNEGATIVE),
    "lbeta": of(a=POSITIVE, b=POSITIVE),
    "lchoose": Domain({"n": NONNEGATIVE, "k": NONNEGATIVE}, joint=lambda _, n, k: k <= n),
    "log_rising_factorial": of(x=POSITIVE, n=NONNEGATIVE),
    "log_beta_ratio": of(a=POSITIVE, b=POSITIVE, n=NONNEGATIVE, m=NONNEGATIVE),
    **each_of("log_cosh tanh", of(x=ANY)),
    **each_of("gamma_p gamma_q log_gamma_p log_gamma_q", of(a=POSITIVE, x=NONNEGATIVE_OR_INF)),
    **each_of(
        "inc_beta inc_beta_complement log_inc_beta log_inc_beta_complement",
        of(a=POSITIVE, b=POSITIVE, x=UNIT),
    ),
}

FUNCTIONAL = {
    **law("beta_binomial", is_wider_than_rounding, n=COUNT, N=TRIALS, alpha=POSITIVE, beta=POSITIVE),
    **law("beta_neg_binomial", is_wider_than_rounding, n=COUNT, r=POSITIVE, alpha=POSITIVE, beta=POSITIVE),
    **law("yule_simon", n=COUNT, alpha=POSITIVE),
    **law("neg_binomial", n=COUNT, alpha=POSITIVE, beta=POSITIVE_OR_INF),
    **law("neg_binomial_2", n=COUNT, mu=NONNEGATIVE, phi=POSITIVE_OR_INF),
    **law("student_t", y=ANY, nu=POSITIVE_OR_INF, mu=FINITE, sigma=POSITIVE),
    "neg_binomial_2_log_lpmf": of(n=COUNT, eta=BELOW_INF, phi=POSITIVE_OR_INF),
    "zero_inflated_neg_binomial_2_lpmf": of(
        n=COUNT, mu=NONNEGATIVE, phi=POSITIVE_OR_INF, gate_logit=BELOW_INF
    ),
    "neg_binomial_2_log_glm_lpmf": Domain({"y": COUNT, **REGRESSION}, in_range=product_is_in_range),
    "dirichlet_multinomial_lpmf": Domain(
        {"ns": COUNT.vectors(), "alpha": POSITIVE.vectors()}, in_range=totals_are_in_range
    ),
    "multi_student_t_lpdf": scaled(**STUDENT_VECTORS, Sigma=COVARIANCE),
    "multi_student_t_cholesky_lpdf": scaled(**STUDENT_VECTORS, L=FACTOR),
    "gengamma_lpdf": of(y=ANY, shape=POSITIVE, scale=POSITIVE, k=POSITIVE),
    **each_of("primarycensored_lcdf primarycensored_lccdf", for_each_delay({"d": ANY}, by_name)),
    "primarycensored_lpmf": for_each_delay({"d": ANY, "swindow": NONNEGATIVE_OR_INF}, by_name),
    **each_of(
        "primarycensored_lpmf_vectorized primarycensored_pmf_vectorized",
        for_each_delay({}, by_name, max_delay=3),
    ),
    "corr_constrain": of(y=ANY),
    "corr_free": of(z=CORRELATION),
    **each_of("cholesky_corr_constrain corr_matrix_constrain", of(y=PACKED)),
    "cholesky_corr_free": of(L=UNIT_FACTOR),
    "corr_matrix_free": of(Omega=CORRELATIONS),
    "lkj_corr_lpdf": scaled(Omega=CORRELATIONS, eta=POSITIVE),
    "lkj_corr_cholesky_lpdf": of(L=UNIT_FACTOR, eta=POSITIVE),
    "lkj_cov_lpdf": scaled(Sigma=COVARIANCE, **SCALES, eta=POSITIVE),
    **each_of(
        "lkj_corr_cholesky_unconstrained_lpdf lkj_corr_unconstrained_lpdf", scaled(y=PACKED, eta=POSITIVE)
    ),
}

STUDENT = {"df": POSITIVE_OR_INF, "loc": FINITE.vectors()}
MEANS = {"mu": NONNEGATIVE}, {"log_mu": BELOW_INF}

CLASSES = {
    "BetaBinomial": [
        Domain(
            {"concentration1": POSITIVE, "concentration0": POSITIVE, "total_count": WHOLE},
            in_range=is_wider_than_rounding,
        )
    ],
    "BetaNegativeBinomial": [
        Domain(dict.fromkeys(("r", "alpha", "beta"), POSITIVE), in_range=is_wider_than_rounding)
    ],
    "YuleSimon": [of(alpha=POSITIVE)],
    "NegativeBinomial": [
        of(total_count=NONNEGATIVE, probs=BELOW_ONE),
        of(total_count=NONNEGATIVE, logits=BELOW_INF),
    ],
    "GammaPoisson": [of(concentration=POSITIVE, rate=POSITIVE_OR_INF)],
    "NegativeBinomial2": [of(**mean, phi=POSITIVE_OR_INF) for mean in MEANS],
    "ZeroInflatedNegativeBinomial2": [
        of(**mean, phi=POSITIVE_OR_INF, gate_logits=BELOW_INF) for mean in MEANS
    ],
    "NegativeBinomial2LogGLM": [Domain(REGRESSION, in_range=product_is_in_range)],
    "DirichletMultinomial": [
        Domain({"concentration": POSITIVE.vectors(), "total_count": WHOLE}, in_range=totals_are_in_range)
    ],
    "StudentT": [scaled(df=POSITIVE_OR_INF, loc=FINITE, scale=POSITIVE)],
    "MultivariateStudentT": [
        scaled(**STUDENT, scale_tril=FACTOR),
        scaled(**STUDENT, scale_matrix=COVARIANCE),
    ],
    "GeneralizedGamma": Domain(
        dict.fromkeys(("power", "scale", "k"), POSITIVE),
        in_range=lambda dtype, power, k, **_: shapes_are_in_range(dtype, power, k) & (k < 1e29),
    ),
    "PrimaryCensored": for_each_delay({"swindow": POSITIVE, "L": often(0.0, NONNEGATIVE)}, as_distribution),
    "LKJCholesky": [Domain({"concentration": POSITIVE}, fixed={"dim": 4})],
    "LKJ": [Domain({"concentration": POSITIVE}, fixed={"dim": 4})],
    "LKJCovariance": [scaled(**SCALES, concentration=POSITIVE)],
}

TRANSFORMS = {
    "TanhTransform": of(x=FINITE),
    **each_of("CorrCholeskyTransform CorrMatrixTransform", of(x=FINITE.vectors(lambda k: k * (k - 1) // 2))),
    "CovMatrixTransform": Domain(
        {"x": FINITE.vectors(lambda k: k * (k + 1) // 2)}, in_range=covariance_is_in_range
    ),
}
