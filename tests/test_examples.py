"""The examples, and the code in the README and docs."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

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


def test_nuts_matches_quadrature_under_a_wide_prior():
    pytest.importorskip("pyro")
    example = runpy.run_path(str(ROOT / "examples/wide_prior.py"))
    mean, deviation = example["by_quadrature"]()
    chain = example["sample_chain"](example["torchstan"].pyro.BetaBinomial, draws=1200, seed=0)
    assert mean == pytest.approx(9.97, abs=0.005)
    assert chain.dtype == torch.float32
    assert chain.mean().item() == pytest.approx(9.97, abs=1)  # three standard errors
    assert chain.std().item() == pytest.approx(deviation, rel=0.15)


@pytest.mark.parametrize(("zero_inflated", "autocast"), [(False, False), (True, False), (True, True)])
def test_the_autoencoder_learns_as_it_does_with_torchs_likelihood(zero_inflated, autocast, device):
    example = runpy.run_path(str(ROOT / "examples/single_cell_vae.py"))
    counts = example["simulate"](256, 100).to(device)
    ours, theirs = (
        example["train"](counts, example[name], zero_inflated, 30, autocast=autocast)[0]
        for name in ("with_torchstan", "with_torch")
    )
    assert ours == pytest.approx(theirs, rel=2**-8 if autocast else 1e-4)
    assert ours[-1] < 0.8 * ours[0]


def test_the_autoencoder_learns_the_same_in_two_processes(device):
    """On gloo. With a GPU it is NCCL, with a process for each of up to two."""
    processes = 2 if device.type == "cpu" else min(torch.cuda.device_count(), 2)
    script = ROOT / "examples/single_cell_vae.py"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(processes)]
    torchrun += ["--standalone", "--local-addr", "127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    printed = subprocess.check_output(
        [*torchrun, script, "--genes", "50", "--steps", "20", "--device", device.type],
        env={**os.environ, **loopback},
        text=True,
        timeout=180,
    )
    example = runpy.run_path(str(script))
    torch.manual_seed(0)
    alone, _ = example["train"](example["simulate"](2048, 50).to(device), example["with_torch"], False, 20)
    ((first, last),) = re.findall(r"^torchstan +(\S+) +(\S+)", printed, re.MULTILINE)
    assert [float(first), float(last)] == pytest.approx([alone[0], alone[-1]], abs=0.011)
