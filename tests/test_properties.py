"""Every public function and class on numbers from the whole floating range, in random shapes and layouts."""

import inspect
import math
import re
import zlib

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchstan import backends, distributions, functional, special, transforms

from .domains import CLASSES, COEFFICIENTS, DESIGN, FUNCTIONAL, SPECIAL, TRANSFORMS, Numbers
from .table import both_dtypes

FUNCTIONS = {name: (getattr(special, name), domain) for name, domain in SPECIAL.items()} | {
    name: (getattr(functional, name), domain) for name, domain in FUNCTIONAL.items()
}
BATCHES = [(1,), (19,), (2, 9), (5, 1, 3), (2, 2, 2, 2), (0,), (3, 0, 2)]
LARGE_BATCHES = [(2100,), (3, 700), (130, 17)]  # of several tiles
seeds = given(seed=st.integers(0, 2**31))
few = settings(max_examples=max(settings().max_examples // 20, 1))


@pytest.mark.parametrize(
    ("module", "table"),
    [(special, SPECIAL), (functional, FUNCTIONAL), (distributions, CLASSES), (transforms, TRANSFORMS)],
    ids=["special", "functional", "distributions", "transforms"],
)
def test_every_public_name_has_a_domain(module, table):
    names = getattr(module, "__all__", vars(module))
    assert {name for name in names if name[0] != "_" and callable(getattr(module, name))} == table.keys()


def numbers_for(name, seed, dtype):
    """Each test and backend meets other numbers."""
    return Numbers(zlib.crc32(f"{name} {seed} {dtype} {backends.instruction_set()}".encode()), dtype)


def pick(numbers, domains):
    return domains[numbers.below(len(domains))] if isinstance(domains, list) else domains


def batch_for(numbers):
    return BATCHES[numbers.below(len(BATCHES) if numbers.below(4) == 0 else len(BATCHES) - 2)]


def rows(tensor, batch):
    """One for each element of the batch."""
    return tensor.detach().cpu().reshape(*batch, math.prod(tensor.shape[len(batch) :]))


def assert_none(faults, claim, arguments, domain):
    """Names the first element at fault."""
    if faults.any():
        index = tuple(faults.nonzero()[0].tolist())
        point = {
            name: x[index].tolist() for name, x in materialised(arguments, domain, faults.shape, True).items()
        }
        pytest.fail(f"{claim}, but not at {point}")


def materialised(arguments, domain, batch, shared_too=False):
    """Each element gets contiguous arguments of its own, so that its gradients are added to no other's."""

    def spread(x, kind):
        if kind in (DESIGN, COEFFICIENTS) and not shared_too:
            return x
        x = x.unsqueeze(-2) if kind is COEFFICIENTS else x
        return x.expand((*batch, *x.shape[x.ndim - kind.own_dims :])).contiguous()

    return {name: spread(x, domain.kinds[name]) for name, x in arguments.items()}


def joined(results, batch):
    results = results if isinstance(results, tuple) else (results,)
    return torch.cat([x.reshape(*batch, math.prod(x.shape[len(batch) :])) for x in results], -1)


def check_function(name, seed, dtype, device):
    function, domains = FUNCTIONS[name]
    numbers = numbers_for(name, seed, dtype)
    domain = pick(numbers, domains)
    batch = batch_for(numbers)
    # Numbers at the ends of the range are slow, and for some functions take a millisecond each.
    if numbers.below(5) == 0 and not re.fullmatch("beta.*cdf|primary.*", name):
        batch, numbers.wildness = LARGE_BATCHES[numbers.below(3)], 0.02
    arguments = domain.draw(numbers, batch, chance=0.1)
    valid, invalid, beyond = domain.judge(arguments, dtype)
    batch = valid.shape

    def claim(text, faults):
        assert_none(faults, text, arguments, domain)

    given = {key: x.to(device, copy=True) for key, x in materialised(arguments, domain, batch).items()}
    reals = {key: x.requires_grad_() for key, x in given.items() if not domain.kinds[key].is_count}
    result = joined(domain.call(function, given), batch)
    value = rows(result, batch)
    assert value.dtype is dtype
    claim("valid arguments give numbers", valid & value.isnan().any(-1))
    claim("invalid arguments give NaN", invalid & ~value.isnan().all(-1))
    if name.endswith(("_lpmf", "_lpmf_vectorized", "_lcdf", "_lccdf")) or name.startswith(
        ("log_gamma", "log_inc")
    ):
        claim("a log probability is at most 0", (value > 0).any(-1))
    if name.endswith(("_cdf", "_pmf_vectorized")) or name.startswith(("gamma_", "inc_")):
        claim("a probability is from 0 to 1", ((value < 0) | (value > 1)).any(-1))

    strided = {key: numbers.laid_out(x.to(device)) for key, x in arguments.items()}
    again = rows(joined(domain.call(function, strided), batch), batch)
    # Only torch's matrix products and a regression's sums may round by the layout.
    slack = 1e4 * torch.finfo(dtype).eps * any(kind.own_dims for kind in domain.kinds.values())
    is_same = torch.isclose(again, value, rtol=slack, atol=slack, equal_nan=True).all(-1)
    claim("the layout does not matter", (valid | invalid) & ~is_same)

    # The masked elements' gradients are zero, and the others' are numbers, by both routes.
    keep = valid & (numbers.uniform(batch) < 0.8) & value.isfinite().all(-1)
    if any(kind.own_dims == 2 for kind in domain.kinds.values()):  # steeper ones may overflow on the way
        beyond = beyond | (valid & (value.abs() > 1e3).any(-1))
    weights = keep.unsqueeze(-1).expand(result.shape).to(result)
    for create_graph in (False, True):
        gradients = torch.autograd.grad(
            result, [*reals.values()], weights, retain_graph=True, create_graph=create_graph
        )
        for key, gradient in zip(reals, gradients, strict=True):
            if domain.kinds[key] not in (DESIGN, COEFFICIENTS):
                own = rows(gradient, batch)
                claim(f"the gradient in {key} is a number", ~beyond & own.isnan().any(-1))
                claim(f"a masked gradient in {key} is 0", ~beyond & ~keep & (own != 0).any(-1))
    if gradients[-1].requires_grad:  # second derivatives may be NaN at an edge, but must come back
        torch.autograd.grad(gradients[-1].sum(), [*reals.values()], allow_unused=True)

    if "reduction" in inspect.signature(function).parameters and (valid | invalid).all():
        total = domain.call(function, strided, reduction="sum").cpu()
        if not (value.isinf() | (value.abs() > torch.finfo(dtype).max / 100)).any():
            scale = 1 + value.double().abs().nansum().item()
            expected = value.double().sum().to(dtype)
            slack += 4 * torch.finfo(dtype).eps
            torch.testing.assert_close(total, expected, rtol=0, atol=slack * scale, equal_nan=True)


@pytest.mark.parametrize("name", FUNCTIONS)
@both_dtypes
@few
@seeds
def test_a_function_on_any_numbers(name, dtype, backend_device, seed):
    check_function(name, seed, dtype, backend_device)


def check_class(name, seed, dtype, device):
    numbers = numbers_for(name, seed, dtype)
    domain = pick(numbers, CLASSES[name])
    arguments = domain.draw(numbers, batch_for(numbers), chance=(0, 0.1)[numbers.below(2)])
    valid, invalid, _ = domain.judge(arguments, dtype)
    strided = {key: numbers.laid_out(x.to(device)) for key, x in arguments.items()}

    def build(**options):
        return domain.call(getattr(distributions, name), strided, **options)

    def claim(text, faults):
        assert_none(faults, text, arguments, domain)

    def has_nan(tensor):
        return valid & rows(tensor, valid.shape).isnan().any(-1)

    if name == "PrimaryCensored" and not valid.all():  # torch's samplers refuse an invalid delay
        return
    if invalid.any():
        with pytest.raises(ValueError, match="Expected parameter"):
            build()
    elif valid.all() and valid.numel():
        build()
    if "scale_matrix" in arguments and not valid.all():  # torch refuses to factorise some of them
        return
    law = build(validate_args=False)
    assert law.batch_shape == valid.shape

    draw = law.sample()
    assert (draw.shape, draw.dtype) == (law.batch_shape + law.event_shape, dtype)
    claim("a draw is a number", has_nan(draw))
    claim("a draw's density is a number", has_nan(law.log_prob(draw)))
    is_defined = law.df.cpu() > 1 if "Student" in name else True
    moments = {"LKJCholesky": ["mean"], "PrimaryCensored": []}.get(name, ["mean", "variance"])
    for moment in moments + ["mode"] * (bool(moments) and not law.event_shape):
        claim(f"the {moment} is a number", has_nan(getattr(law, moment)) & is_defined)
    if re.search("LKJ|Student|Generalized", name):
        claim("the entropy is a number", has_nan(law.entropy()))
    if not law.event_shape:
        outcome = numbers.either(0.5, draw.cpu(), numbers.real(valid.shape)).to(draw)
        for tail in (law.cdf, law.log_cdf, law.log_survival):
            claim(f"{tail.__name__} is a number", has_nan(tail(outcome)))
        claim("icdf is a number", has_nan(law.icdf(numbers.unit(valid.shape).to(draw))))


@pytest.mark.parametrize("name", CLASSES)
@both_dtypes
@few
@seeds
def test_a_class_on_any_numbers(name, dtype, device, seed):
    check_class(name, seed, dtype, device)


def check_transform(name, seed, dtype, device):
    numbers, domain, transform = numbers_for(name, seed, dtype), TRANSFORMS[name], getattr(transforms, name)()
    arguments = domain.draw(numbers, batch_for(numbers), chance=0.1)
    valid = domain.judge(arguments, dtype)[0]
    x = numbers.laid_out(arguments["x"].to(device))
    y = transform(x)
    assert y.shape == transform.forward_shape(x.shape)
    for text, result in (
        ("the value", y),
        ("the log Jacobian", transform.log_abs_det_jacobian(x, y)),
        ("the inverse", transform.inv(y)),
    ):
        assert_none(
            valid & rows(result, valid.shape).isnan().any(-1), f"{text} is a number", arguments, domain
        )


@pytest.mark.parametrize("name", TRANSFORMS)
@both_dtypes
@few
@seeds
def test_a_transform_on_any_numbers(name, dtype, backend_device, seed):
    check_transform(name, seed, dtype, backend_device)
