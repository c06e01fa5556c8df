"""The tables of docs/speed.md."""

import functools
import math
import re
import runpy
import time
from collections.abc import Callable, Iterator, Sequence

import torch

from . import laplace
from .contenders import OURS
from .families import entries
from .measure import CORES, best_seconds, measure, two_thread_gain, use_threads, warn_once
from .problem import DTYPES, Case, Entry, Unavailable
from .tables import describe, figure, show, show_growth, show_rows

Work = Sequence[tuple[str, Case]]

_EAGER = ["summed", "function", "class", "torch", "JAX", "Stan"]
_COMPILED = ["compiled", "torch.compile"]
_GLM, _CELLS = "neg_binomial_2_log_glm_lpmf K=20", "neg_binomial_2_lpmf cells x genes"
_DIRICHLET, _MULTI_T = "dirichlet_multinomial_lpmf K=10", "multi_student_t_cholesky_lpdf"
_MAIN = ["neg_binomial_2_lpmf", "zero_inflated_neg_binomial_2_lpmf", "beta_binomial_lpmf", "student_t_lpdf"]
_OTHERS = ["neg_binomial_2_log_lpmf", "neg_binomial_lpmf", "beta_neg_binomial_lpmf", "yule_simon_lpmf"]


def _each(names: Sequence[str], case: Case) -> list[tuple[str, Case]]:
    return [(name, case) for name in names]


def _both(names: Sequence[str], size: float) -> list[tuple[str, Case]]:
    return [(name, Case(precision=precision, size=int(size))) for name in names for precision in DTYPES]


def _settled(work: Work) -> list[tuple[Entry, Case]]:
    table = entries()
    return [(table[name], table[name].settle(case) or case) for name, case in work]


def _rows(work: Work, contenders: Sequence[str], budget: float) -> None:
    show_rows([measure(entry, case, contenders, budget) for entry, case in _settled(work)])


def _threads(budget: float) -> None:
    def line(entry: Entry, case: Case) -> list[str]:
        run = OURS["summed"](entry.problem(case), case.task)
        assert run is not None
        return [entry.name, describe(case, entry), f"{two_thread_gain(run, budget):.2f}x"]

    work = [
        ("neg_binomial_2_lpmf", Case(size=10**6)),
        (_GLM, Case(size=2 * 10**6)),
        (f"{_MULTI_T} K=50", Case(size=10**6)),
    ]
    if len(CORES) > 1:
        show(["work", "case", "gain"], (line(entry, case) for entry, case in _settled(work)))


def _autoencoder(_: float) -> None:
    example = runpy.run_path(str(laplace.ROOT / "examples/single_cell_vae.py"))
    use_threads(1)
    torch.distributions.Distribution.set_default_validate_args(True)
    torch.manual_seed(0)
    counts = example["simulate"](2048, 2000)

    def line(name: str, is_inflated: bool) -> list[str]:
        steps = [
            example["train"](counts, example[form], is_inflated, 100)
            for form in ("with_torchstan", "with_torch")
        ]
        return [name, *(figure(seconds * 1e3) for _, seconds in steps)]

    show(
        ["likelihood", "torchstan, ms", "torch, ms"],
        [line("negative binomial", False), line("zero-inflated", True)],
    )


def _laplace(budget: float) -> None:
    def lines() -> Iterator[list[str]]:
        for name, prepare in laplace.JOBS.items():
            try:
                job = prepare()
                if not math.isclose(intercept := job(), 0.65, abs_tol=0.01):
                    raise SystemExit(f"{name} gives the intercept {intercept}, where 0.65 is right")
                yield [name, f"{best_seconds(job, budget, time.perf_counter):.2f}"]
            except Unavailable as reason:
                warn_once(f"skipping {name}: {reason}")

    show(["with", "seconds"], lines())


_ALONG_AXES = [
    *(Case(size=size) for size in (10**5, 10**7)),
    *(Case(size=10**6, task=task) for task in ("value", "svi", "nuts")),
    *(Case(size=10**6, layout=layout) for layout in ("column", "scalar")),
    Case(size=10**6, memory="strided"),
    Case(size=10**6, precision="float32", shapes="extreme"),
]
_SMALL, _VALUE = Case(size=100, precision="float32"), Case(task="value")
_DELAYS = ("lognormal", "gamma", "weibull")
_DAYS = [f"primarycensored_pmf_vectorized {dist}" for dist in _DELAYS]
_CURVED = [
    "neg_binomial_2_lpmf",
    "student_t_lpdf",
    _DIRICHLET,
    _GLM,
    f"{_MULTI_T} K=6",
    f"{_MULTI_T} K=6, many factors",
    "LKJCholesky prior K=25",
    "LKJ prior K=25",
    "lkj_corr_lpdf K=25",
    "cholesky_corr_free K=25",
    _DAYS[0],
]
_SLOWEST = [
    *_each(["tanh", "log_cosh", "log_gamma_p", "gengamma_lpdf"], Case(size=10, task="value")),
    *_each(["tanh", "log_cosh"], Case(size=10)),
    *_each(["tanh", "digamma_diff", "corr_constrain"], Case(size=10, task="hessian")),
    *_each(["lkj_corr_cholesky_lpdf K=25", _DAYS[0]], _VALUE),
    (_DAYS[0], Case(precision="float32", task="value")),
    *_each([_DAYS[0], "multi_student_t sample K=50"], Case(precision="float32")),
]

TABLES: dict[str, Callable[[float], None]] = {
    "Densities": functools.partial(
        _rows,
        [
            *_both([*_MAIN, *_OTHERS, _DIRICHLET], 1e6),
            *_both([_GLM], 2e6),
            (_CELLS, Case(precision="float32", size=256_000)),
        ],
        _EAGER + _COMPILED,
    ),
    "Matrices": functools.partial(
        _rows,
        _both([f"{_MULTI_T} K=6", f"{_MULTI_T} K=50", f"{_MULTI_T} K=6, many factors"], 6e5)
        + _both(
            [
                "lkj_corr_cholesky_unconstrained_lpdf K=25",
                "LKJCholesky prior K=25",
                "LKJ prior K=25",
                "cholesky_corr_free K=25",
            ],
            3e5,
        ),
        _EAGER,
    ),
    "Other cases": functools.partial(
        _rows, [("neg_binomial_2_lpmf", case) for case in _ALONG_AXES], [*_EAGER, "validating"]
    ),
    "Second derivatives": functools.partial(
        _rows,
        _each(_CURVED, Case(size=3 * 10**5, task="hessian")),
        ["summed", "function", "class", "torch", "JAX"],
    ),
    "Small inputs": functools.partial(
        _rows,
        _each(["neg_binomial_2_lpmf", "beta_binomial_lpmf", "yule_simon_lpmf", _GLM, _DIRICHLET], _SMALL),
        [*_EAGER, "validating", *_COMPILED],
    ),
    "Small matrices": functools.partial(
        _rows,
        _each([f"{_MULTI_T} K=6", "LKJCholesky prior K=10", "LKJ prior K=10"], Case(size=50)),
        [*_EAGER, "validating"],
    ),
    "Cdfs and special functions": functools.partial(
        _rows,
        _each(["gamma_p", "neg_binomial_2_lcdf", "student_t_lcdf", "beta_binomial_lcdf", "lbeta"], Case())
        + _each(
            [
                "gamma_p",
                "inc_beta",
                "neg_binomial_2_cdf",
                "student_t_cdf",
                "neg_binomial_2 icdf",
                "student_t icdf",
            ],
            _VALUE,
        ),
        ["function", "class", "torch", "JAX", "SciPy", "Stan"],
    ),
    "Delays": functools.partial(
        _rows,
        [
            *_each(_DAYS, Case(size=500 * 41)),
            *_each(_DAYS, Case(size=10**6)),
            (_DAYS[0], Case(size=41)),
            *_each(
                [
                    f"primarycensored_{name}"
                    for dist in _DELAYS
                    for name in (f"lpmf {dist}", f"lpmf {dist}, truncated", f"lcdf {dist}")
                ],
                Case(),
            ),
            *_both(["gengamma_lpdf"], 1e6),
        ],
        ["function", "class", "torch", "JAX", "Stan"],
    ),
    "Samplers": functools.partial(
        _rows,
        _each(
            [
                "neg_binomial_2 sample",
                "beta_binomial sample",
                "dirichlet_multinomial sample K=10",
                "student_t sample",
                "multi_student_t sample K=6",
                "LKJCholesky sample K=25",
            ],
            _VALUE,
        ),
        ["class", "torch", "JAX", "SciPy"],
    ),
    "Where torch is as fast or faster": functools.partial(
        _rows, _SLOWEST, ["function", "class", "torch", "validating"]
    ),
    "Two threads": _threads,
    "Memory and growth": lambda budget: show_growth(
        _settled(
            [
                *_each(
                    ["neg_binomial_2_lpmf", _GLM, _DIRICHLET, f"{_MULTI_T} K=50", "LKJ prior K=25"], Case()
                ),
                ("neg_binomial_2_lpmf", Case(task="hessian")),
            ]
        ),
        ["function"],
        budget,
    ),
    "Laplace": _laplace,
    "Autoencoder": _autoencoder,
}


def show_all(only: str, budget: float) -> None:
    for title, table in TABLES.items():
        if re.search(only, title):
            print(f"\n## {title}")
            table(budget)
