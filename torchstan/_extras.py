"""Optional dependencies."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needing(extra: str, user: str) -> Iterator[None]:
    """Around imports: if one is missing, says which of torchstan's extras has it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{user} needs {error.name}, which comes with torchstan's extra {extra!r}. In torchstan's source "
            f'directory, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
