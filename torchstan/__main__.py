"""``python -m torchstan`` says what is installed, and what it will run on."""

import torch

from . import __version__, backends


def _cuda_support() -> str:
    if not backends.has_cuda():
        return "not built"
    if torch.version.cuda is None:
        return "built, but this torch has no CUDA"
    if not torch.cuda.is_available():
        return "built, but torch finds no GPU"
    return f"built, on {torch.cuda.get_device_name()}"


if __name__ == "__main__":
    print(f"torchstan {__version__}, with torch {torch.__version__}")
    choices = ", ".join(backends.available_instruction_sets())
    print(f"instruction set: {backends.instruction_set()} (of {choices})")
    print(f"threads: {torch.get_num_threads()}")
    print(f"CUDA: {_cuda_support()}")
