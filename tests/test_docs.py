"""The docs against the code: their tables, names, links and picture. test_examples.py runs their code."""

import csv
import json
import math
import os
import re
import runpy
import subprocess
from pathlib import Path

import pytest
import torch
from torch.distributions import Distribution, Transform, constraints

import torchstan

from .domains import CLASSES, FUNCTIONAL, SPECIAL, TRANSFORMS
from .test_examples import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def rows_under(heading):
    """Those of docs/migrating.md's first table there."""
    table = (ROOT / "docs/migrating.md").read_text().split(f"\n## {heading}\n")[1].split("|---|---|\n")[1]
    return re.findall(r"^\| `(.*)` \| `(.*)` \|$", table.split("\n\n")[0].replace(r"\|", "|"), re.MULTILINE)


def variables(device="cpu"):
    reals = {"a": 1.7, "b": 0.6, "r": 2.5, "p": 0.3, "q": 0.2, "t": 2.2, "g": -0.4, "eta": 2.5}
    reals |= {"mu": 3.2, "phi": 1.3, "nu": 4.5, "sigma": 1.9}
    reals |= {"y": [0.3, -1.2, 0.8], "locs": [0.5, -0.2, 0.1], "alphas": [0.4, 2.0, 3.5]}
    reals |= {"L": [[1, 0, 0], [0.6, 0.8, 0], [0.36, -0.48, 0.8]], "x": [[1, 2, 0], [0, -1, 3], [2, 2, 1]]}
    given = {name: torch.tensor(x, dtype=torch.float64, device=device) for name, x in reals.items()}
    omega = given["L"] @ given["L"].mT
    return given | {
        "n": torch.tensor([1, 4, 2], device=device),
        "N": 7,
        "K": 3,
        "Omega": omega,
        "Sigma": 2 * omega,
    }


def evaluate(expression, given, **modules):
    ours = {"D": torchstan.distributions, "F": torchstan.functional, "S": torchstan.special}
    result = eval(
        expression, {"math": math, "torch": torch, "torchstan": torchstan, **ours, **modules, **given}
    )
    if isinstance(result, Transform):
        value = result(given["y"])
        return value, result.log_abs_det_jacobian(given["y"], value)
    if not isinstance(result, Distribution):
        return result
    if len(result.event_shape) == 2:
        return result.log_prob(given["L" if "Cholesky" in expression else "Omega"])
    if not result.support.is_discrete:
        return result.log_prob(given["y"])
    return result.log_prob(given["n"].double() - int("Zero" in expression))


@pytest.mark.parametrize(("theirs", "ours"), rows_under("torch") + rows_under("Pyro"))
def test_the_rows_for_torch_and_pyro_agree(theirs, ours, device):
    modules = {"dist": pytest.importorskip("pyro.distributions")} if theirs.startswith("dist.") else {}
    given = variables(device)
    # torch's LKJ normaliser is partly in float32.
    torch.testing.assert_close(evaluate(ours, given), evaluate(theirs, given, **modules), rtol=1e-6, atol=0)


@pytest.mark.parametrize(("theirs", "ours"), rows_under("scvi-tools"))
def test_the_rows_for_scvi_tools_agree(theirs, ours):
    given = variables() | {"n": torch.tensor([1.0, 4.0, 2.0], dtype=torch.float64), "N": torch.tensor(7)}
    got = evaluate(ours, given)
    assert got.isfinite().all()
    expected = evaluate(theirs, given, scvi=pytest.importorskip("scvi.distributions"))
    torch.testing.assert_close(got, expected, rtol=1e-6, atol=0)


STAN_DATA = """
data {
  int N, K; array[3] int n; real a, b, r, p, q, t, g, eta, mu, phi, nu, sigma;
  vector[3] y, locs, alphas; matrix[3, 3] L, x, Omega, Sigma;
}
"""


def test_the_rows_for_stan_agree(tmp_path):
    rows, given = rows_under("Stan"), variables()
    got = [evaluate(ours, given).item() for _, ours in rows]
    assert all(map(math.isfinite, got))
    if "CMDSTAN" not in os.environ:
        pytest.skip("set CMDSTAN to the cmdstan directory of conda-forge's package")
    results = ", ".join(theirs for theirs, _ in rows)
    program = f"{STAN_DATA} generated quantities {{ row_vector[{len(rows)}] result = [{results}]; }}"
    (tmp_path / "rows.stan").write_text(program)
    (tmp_path / "data.json").write_text(json.dumps(given, default=torch.Tensor.tolist))
    cmdstan = Path(os.environ["CMDSTAN"])
    compiler = next(cmdstan.parent.glob("*-conda-linux-gnu-c++"))  # the package brings its own
    subprocess.run(["make", "-C", cmdstan, f"CXX={compiler}", tmp_path / "rows"], check=True)
    options = "sample num_samples=1 algorithm=fixed_param data file=data.json output sig_figs=17"
    subprocess.run(["./rows", *options.split()], cwd=tmp_path, check=True)
    (draw,) = csv.DictReader(
        line for line in (tmp_path / "output.csv").read_text().splitlines() if line[0] != "#"
    )
    assert got == pytest.approx(
        [float(x) for name, x in draw.items() if name.startswith("result")], rel=1e-12
    )


def test_the_declarations_for_stans_types_have_its_sizes():
    text = (ROOT / "docs/migrating.md").read_text().split("| Stan's type |")[1]
    names = {"constraints": constraints, "torchstan": torchstan, "K": 4, "a": -1.0, "b": 2.0}
    declarations = [eval(cell, names) for cell in re.findall(r"\| `([^|]*)` \| (?:yes|no) \|", text)]
    sizes = [torchstan.Model(abs, {"top": constraints.positive, "z": each}).size - 1 for each in declarations]
    assert sizes == [4, 1, 1, 1, 6, 6, 10, 3]


def test_every_public_name_is_in_the_docs():
    text = "".join(page.read_text() for page in ROOT.glob("docs/*.md") if page.name != "migrating.md")
    # A table row may list a law's cdfs by their suffixes.
    for law, suffixes in re.findall(r"`(\w+)_cdf`((?:, `_\w+`)+)", text):
        text += suffixes.replace("`_", f"`{law}_")
    names = [*SPECIAL, *FUNCTIONAL, *CLASSES, *TRANSFORMS]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_picture_of_errors(tmp_path):
    pytest.importorskip("pyro")
    pytest.importorskip("matplotlib")
    script = runpy.run_path(str(ROOT / "tools/error_by_shape.py"))
    for panel in script["PANELS"]:
        assert max(script["errors"](panel, torchstan.distributions, torch.float64)) < 1e-13
    script["main"](tmp_path / "picture.png")
    assert (tmp_path / "picture.png").stat().st_size > 10_000
