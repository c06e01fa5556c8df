"""The censored regression, against the same likelihood written with SciPy."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats


def test_the_censored_fit_is_the_maximum_of_scipys_likelihood():
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples/censored_visits.py"))
    top, (_, y, x) = example["TOP"], example["VISITS"]["load"]()
    fit = example["VISITS"]["fit"](example["censored"], y.clamp(max=top), x)
    y, x, estimates = y.numpy(), x.numpy(), fit.estimates.numpy()

    def log_likelihood(theta):
        mu, phi = np.exp(theta[0] + x @ theta[1:-1]), np.exp(theta[-1])
        law = stats.nbinom(phi, phi / (mu + phi))
        return np.where(y < top, law.logpmf(y), law.logsf(top - 1)).sum()

    assert fit.log_likelihood == pytest.approx(log_likelihood(estimates), rel=1e-12)
    for step in np.diag(fit.standard_errors.numpy() * 1e-3):
        assert log_likelihood(estimates + step) == pytest.approx(log_likelihood(estimates - step), abs=1e-8)
