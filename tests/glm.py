"""The regression in the shape of a table row, for the tests that treat every op alike."""

import torch

from torchstan import functional

from .table import TORCH, neg_binomial_2_log


class Regression:
    function = staticmethod(functional.neg_binomial_2_log_glm_lpmf)
    name, counts, is_density = "neg_binomial_2_log_glm_lpmf", 1, True

    @staticmethod
    def sample(shape, device="cpu", dtype=torch.float64, requires_grad=False, seed=0, columns=3):
        generator = torch.Generator().manual_seed(seed)

        def real(*size):
            return torch.rand(size, dtype=dtype, generator=generator).to(device)

        y = torch.randint(9, shape[-1:], generator=generator).to(device, dtype)
        reals = (
            real(shape[-1], columns) - 0.5,
            real(*shape),
            real(*shape[:-1], columns) - 0.5,
            real(*shape) * 3 + 0.5,
        )
        return [y, *(x.requires_grad_(requires_grad) for x in reals)]

    @staticmethod
    def textbook(*arguments):
        y, x, alpha, beta, phi = (torch.as_tensor(x, dtype=torch.float64) for x in arguments)
        return neg_binomial_2_log(TORCH, y, alpha + beta @ x.T, phi)


GLM = Regression()
