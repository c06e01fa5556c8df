"""The examples, and the code in the README and docs."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# statsmodels' NegativeBinomial on the same data: estimate and standard error.
DOCTOR_VISITS = {
    "intercept": (0.652160, 0.049567),
    "lncoins": (-0.050537, 0.012180),
    "idp": (-0.292173, 0.045237),
    "lpi": (0.049644, 0.008309),
    "fmde": (-0.037318, 0.006749),
    "physlm": (0.242944, 0.060241),
    "disea": (0.034561, 0.002937),
    "hlthg": (-0.030425, 0.039893),
    "hlthf": (0.089547, 0.073071),
    "hlthp": (0.043781, 0.150947),
    "log phi": (-0.256078, 0.028741),
}


def test_the_demo_prints_the_reference_fit(capsys):
    runpy.run_path(str(ROOT / "examples/doctor_visits.py"), run_name="__main__")
    output = capsys.readouterr().out
    for name, expected in DOCTOR_VISITS.items():
        printed = re.search(rf"^{name} +(\S+) +(\S+)$", output, re.MULTILINE).groups()
        assert tuple(map(float, printed)) == pytest.approx(expected, abs=1.1e-6)
    assert re.search(r"^torchstan \(\w+\) +-10850\.291360 ", output, re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        if "```python" in page.read_text()
    ],
    ids=lambda page: page.name,
)
def test_the_code_in_the_docs_runs(page):
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, namespace)
