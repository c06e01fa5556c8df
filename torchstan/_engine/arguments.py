"""The rules that every function's arguments follow: types, devices, shapes and the result's dtype."""

import numbers
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

Argument = Tensor | float


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype of the partials of a result."""
    return dtype if dtype is torch.float64 else torch.float32


def _promote(arguments: Sequence[Argument]) -> torch.dtype | None:
    """torch.result_type where that is floating, or None if no argument is a tensor."""
    dtype, has_dims, any_tensor = None, False, False
    for argument in arguments:
        if not isinstance(argument, Tensor):
            continue
        any_tensor = True
        own = argument.dtype
        if not own.is_floating_point:
            continue
        own_dims = argument.ndim > 0
        if dtype is None or own_dims > has_dims:
            dtype, has_dims = own, own_dims
        elif own is not dtype and own_dims == has_dims:
            dtype = torch.promote_types(dtype, own)
    return torch.get_default_dtype() if any_tensor and dtype is None else dtype


def promoted_dtype(arguments: Sequence[Argument], counts: int) -> torch.dtype:
    """The dtype of the arguments after the counts, or if those are all Python numbers, of the counts."""
    return _promote(arguments[counts:]) or _promote(arguments[:counts]) or torch.get_default_dtype()


def result_dtype(arguments: Sequence[Argument], counts: int) -> torch.dtype:
    dtype = promoted_dtype(arguments, counts)
    if dtype is torch.float32 or dtype is torch.float64:
        return dtype
    device = device_of(arguments).type
    return torch.float32 if device != "meta" and torch.is_autocast_enabled(device) else dtype


def device_of(arguments: Iterable[Argument]) -> torch.device:
    for argument in arguments:
        if isinstance(argument, Tensor) and not _joins_any_device(argument):
            return argument.device
    return torch.device("cpu")


def _joins_any_device(tensor: Tensor) -> bool:
    return tensor.ndim == 0 and tensor.device.type == "cpu"


def as_tensors(arguments: Iterable[Argument]) -> list[Tensor]:
    """Python numbers become float64 tensors without dimensions, which lose nothing and join any device."""
    return [
        x if isinstance(x, Tensor) else torch.scalar_tensor(1, dtype=torch.float64, device="cpu") * x
        for x in arguments
    ]


def or_zeros(arguments: Iterable[Argument | None]) -> list[Argument]:
    return [0.0 if x is None else x for x in arguments]


def placed(x: Tensor | float, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A number or a CPU scalar reaches a GPU as a kernel's argument, since a copy would wait for it."""
    if not isinstance(x, Tensor):
        x = torch.full((), x * 1.0, dtype=torch.float64, device=device)
    elif x.device != device:
        x = x * torch.ones((), dtype=torch.float64, device=device)
    return x.to(dtype)


def unexpanded(tensor: Tensor, own_dims: int) -> Tensor:
    """Undoes ``expand`` along all but the last few dimensions."""
    steps = tensor.stride()[: tensor.ndim - own_dims]
    return tensor[tuple(slice(None if step else 1) for step in steps)] if 0 in steps else tensor


def check_type(name: str, argument: object) -> Argument:
    """The argument as a tensor or a Python number."""
    if isinstance(argument, (int, float, torch.SymInt, torch.SymFloat)):
        return argument  # type: ignore[return-value]
    if not isinstance(argument, Tensor):
        if isinstance(argument, numbers.Real):  # NumPy's scalars
            return float(argument)
        raise TypeError(f"{name} must be a tensor or a real number, not {type(argument).__name__}")
    dtype = argument.dtype
    if dtype.is_complex or (dtype.is_floating_point and dtype.itemsize < 2):
        raise TypeError(f"{name} must have an integer dtype or a real one of 16 bits or more, not {dtype}")
    if argument.layout != torch.strided or argument.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")
    return argument


def check_devices(names: Sequence[str], arguments: Sequence[Argument]) -> None:
    placed = [
        (name, x.device)
        for name, x in zip(names, arguments, strict=True)
        if isinstance(x, Tensor) and not _joins_any_device(x)
    ]
    for name, device in placed[1:]:
        if device != placed[0][1]:
            raise ValueError(
                f"{name} is on {device}, but must be on the same device as {placed[0][0]}, {placed[0][1]}"
            )


def shape_of(argument: Argument) -> tuple[int, ...]:
    return argument.shape if isinstance(argument, Tensor) else ()


def broadcast_shape(names: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """torch.broadcast_shapes, with an error that names the argument, and in a fraction of its time."""
    result: tuple[int, ...] = ()
    for position, shape in enumerate(shapes):
        if not result:
            result = shape
        elif shape and (len(shape) != len(result) or shape != result):
            sizes = [1] * (len(shape) - len(result)) + list(result)
            for dim in range(-len(shape), 0):
                if sizes[dim] == 1:
                    sizes[dim] = shape[dim]
                elif shape[dim] != 1 and shape[dim] != sizes[dim]:
                    raise ValueError(
                        f"{names[position]} has shape {tuple(shape)}, but must broadcast with "
                        f"{tuple(result)}, the shape of {' and '.join(names[:position])}"
                    )
            result = tuple(sizes)
    return result
