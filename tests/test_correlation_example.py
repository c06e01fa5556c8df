"""The quarterly growth example against a fit by EM and by SciPy's multivariate t."""

import re
import runpy
import sys

import pytest

from .test_examples import ROOT

CORRELATIONS = {
    "gdp, investment": 0.800777,
    "gdp, consumption": 0.624617,
    "government, income": -0.107976,
    "consumption, cpi": -0.205324,
}


def test_the_example_finds_the_reference_fit_and_a_posterior_around_it(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["example", "--draws", "160", "--plot", str(tmp_path / "plot.png")])
    runpy.run_path(str(ROOT / "examples/quarterly_growth.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "maximum likelihood -1685.193924, at nu = 5.5057" in output
    for pair, expected in CORRELATIONS.items():
        low, _, high, best = map(float, re.search(rf"^{pair} (.*)$", output, re.MULTILINE)[1].split())
        assert best == pytest.approx(expected, abs=2e-6)
        assert low < expected < high < low + 0.35
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
