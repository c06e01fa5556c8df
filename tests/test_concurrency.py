"""Calls from Python threads, DataLoader workers and forked processes."""

import concurrent.futures
import multiprocessing
import sys

import pytest
import torch
from torch.distributions import biject_to

from torchstan import distributions, functional

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def results(seed, device="cpu"):
    """A value and gradient from each kind of kernel, at sizes that release the GIL and use threads."""
    generator = torch.Generator().manual_seed(seed)

    def uniform(*shape):
        return torch.rand(shape, generator=generator).to(device).requires_grad_()

    counts = torch.randint(9, (3000,), generator=generator).to(device)
    mu, beta, alpha, y = leaves = uniform(3000), uniform(4), uniform(3), uniform(64, 120)
    prior = distributions.LKJCholesky(16, 2.0)
    values = [
        distributions.NegativeBinomial2(mu, 1.5).log_prob(counts),
        functional.neg_binomial_2_lccdf(counts, mu, 1.5, reduction="sum"),
        functional.neg_binomial_2_log_glm_lpmf(counts, uniform(3000, 4).detach(), 0.5, beta, 2.0),
        functional.dirichlet_multinomial_lpmf(counts.view(-1, 3), alpha),
        prior.log_prob(biject_to(prior.support)(y)),
    ]
    gradients = torch.autograd.grad([value.sum() for value in values], leaves)
    return [x.detach() for x in (*values, *gradients)]


def test_python_threads_get_the_results_of_one(device, set_threads):
    set_threads(2)
    expected, interval = [results(seed, device) for seed in range(12)], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            got = list(pool.map(results, range(12), [device] * 12))
    finally:
        sys.setswitchinterval(interval)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


class Scores(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return results(index), distributions.NegativeBinomial2(1e6, 1.0).sample((3000,))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers_after_the_parent_used_its_threads(method, set_threads):
    set_threads(2)
    expected = [results(index) for index in range(4)]
    loader = torch.utils.data.DataLoader(
        Scores(), batch_size=None, num_workers=2, multiprocessing_context=method, timeout=300
    )
    got, draws = zip(*loader, strict=True)
    torch.testing.assert_close(list(got), expected, rtol=0, atol=0)
    assert len({draw.sum().item() for draw in draws}) == 4


def total():
    return functional.neg_binomial_2_lpmf(torch.arange(20_000), 900.0, 1.5, reduction="sum").item()


def test_a_forked_child_does_not_wait_for_its_parents_threads(set_threads):
    """Pyro's chains are such children. Unlike a DataLoader's, they keep the parent's number of threads."""
    set_threads(2)
    expected = total()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(total).get(timeout=60) == expected
