"""The doctor-visits regression with its rows spread over processes.

torchrun --standalone --nproc-per-node 2 examples/sharded_fit.py
"""

from doctor_visits import load
from torch import Tensor, distributed
from torch.distributions import constraints

from torchstan import Model
from torchstan.functional import neg_binomial_2_log_glm_lpmf
from torchstan.model import Declaration

PARAMETERS: dict[str, Declaration] = {
    "alpha": constraints.real,
    "beta": (constraints.real, (9,)),
    "phi": constraints.positive,
}


def log_prior(alpha: Tensor, beta: Tensor, phi: Tensor) -> Tensor:
    return -(alpha.square() + beta.square().sum()) / 2 - phi


def build(rank: int, processes: int) -> Model:
    _, y, x = load()
    y, x = y[rank::processes].clone(), x[rank::processes].clone()

    def log_likelihood(alpha: Tensor, beta: Tensor, phi: Tensor) -> Tensor:
        return neg_binomial_2_log_glm_lpmf(y, x, alpha, beta, phi, reduction="sum")

    return Model(log_prior, PARAMETERS, shard_log_likelihood=log_likelihood)


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    fit = build(distributed.get_rank(), distributed.get_world_size()).laplace(1000, seed=0)
    if distributed.get_rank() == 0:
        print(fit.summary())
    distributed.destroy_process_group()
