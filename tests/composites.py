"""The ops that are not elementwise, in the shape of table rows, for the tests that treat every op alike."""

import math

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


class DirichletMultinomial:
    function = staticmethod(functional.dirichlet_multinomial_lpmf)
    name, counts, is_density = "dirichlet_multinomial_lpmf", 1, True

    @staticmethod
    def sample(shape, device="cpu", dtype=torch.float64, requires_grad=False, seed=0, categories=4):
        generator = torch.Generator().manual_seed(seed)
        ns = torch.randint(6, (*shape, categories), generator=generator).to(device, dtype)
        alpha = 0.3 * 60 ** torch.rand(ns.shape, dtype=dtype, generator=generator).to(device)
        return [ns, alpha.requires_grad_(requires_grad)]

    @staticmethod
    def textbook(ns, alpha):
        ns, alpha = ns.double(), alpha.double()
        trials, total = ns.sum(-1), alpha.sum(-1)
        categories = (ns + alpha).lgamma() - alpha.lgamma() - (ns + 1).lgamma()
        return categories.sum(-1) + (trials + 1).lgamma() + total.lgamma() - (trials + total).lgamma()


class MultiStudentT:
    counts, is_density = 0, True

    def __init__(self, by_factor):
        self.by_factor = by_factor
        self.function = (
            functional.multi_student_t_cholesky_lpdf if by_factor else functional.multi_student_t_lpdf
        )
        self.name = self.function.__name__

    def sample(
        self, shape, device="cpu", dtype=torch.float64, requires_grad=False, seed=0, size=2, matrices=()
    ):
        generator = torch.Generator().manual_seed(seed)
        y, nu, mu, factor = (
            torch.rand(own, dtype=dtype, generator=generator)
            for own in ((*shape, size), shape, (size,), (*matrices, size, size))
        )
        factor = factor.tril() + torch.eye(size, dtype=dtype)
        arguments = y * 4, nu * 6 + 0.5, mu, factor if self.by_factor else factor @ factor.mT
        return [x.to(device).requires_grad_(requires_grad) for x in arguments]

    def textbook(self, *arguments):
        y, nu, mu, matrix = (torch.as_tensor(x, dtype=torch.float64) for x in arguments)
        scale, size = (
            matrix.tril() @ matrix.tril().mT if self.by_factor else (matrix + matrix.mT) / 2,
            y.shape[-1],
        )
        squared = (torch.linalg.inv(scale) * (y - mu)[..., None] * (y - mu)[..., None, :]).sum((-2, -1))
        log_scale = torch.linalg.cholesky(scale).diagonal(dim1=-2, dim2=-1).log().sum(-1)
        constant = ((nu + size) / 2).lgamma() - (nu / 2).lgamma() - size / 2 * (nu * math.pi).log()
        return constant - log_scale - (nu + size) / 2 * (squared / nu).log1p()


GLM, DIRICHLET_MULTINOMIAL = Regression(), DirichletMultinomial()
MULTI_STUDENT_TS = [MultiStudentT(by_factor=False), MultiStudentT(by_factor=True)]
COMPOSITES = [GLM, DIRICHLET_MULTINOMIAL, *MULTI_STUDENT_TS]
