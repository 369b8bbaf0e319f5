"""Turns a model's specification into a model."""

import os
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from .cache import Cache

if TYPE_CHECKING:
    from .local import LocalModel

CacheChoice = bool | str | os.PathLike[str] | Cache


def load_model(
    spec: str | os.PathLike[str],
    cache: CacheChoice = True,
    *,
    device: str | None = None,
    dtype: str | None = None,
    concurrency: int = 8,
    reuse: bool = False,
    timeout: float = 120,
) -> Any:
    """Load a language model.

    Args:
        spec: A Hugging Face id, a folder with a model or a PEFT adapter, or
            `openai:NAME[@BASE_URL]`.
        cache: Whether to keep results on disk, or the folder to keep them in.
        device: A torch device. By default CUDA, MPS or the CPU, whichever is there.
        dtype: "float32", "bfloat16" or "float16". By default bfloat16 on CUDA, else float32.
        concurrency: How many requests an endpoint has in flight.
        reuse: Keep an endpoint's answers across runs. Only for a model that never changes.
        timeout: Seconds to wait for an endpoint's answer.

    Returns:
        A `LocalModel` or an `Endpoint`. Both are a `LanguageModel`.

    Raises:
        InputError: If the model cannot be found or read.
    """
    spec = os.fspath(spec)
    if not spec.strip():
        raise InputError("the model's name is empty")
    if spec.startswith("openai:"):
        from .endpoint import Endpoint

        kept = None if cache is False else Cache.at(cache)
        return Endpoint(spec, kept, concurrency=concurrency, reuse=reuse, timeout=timeout)
    if "://" in spec:
        raise InputError("a model's address is written openai:NAME@BASE_URL")
    return _load_local(spec, Cache.at(cache), device, dtype)


def _load_local(spec: str, cache: Cache, device: str | None, dtype: str | None) -> "LocalModel":
    # Imported here, since an endpoint needs none of torch.
    from .checkpoint import CausalModel, choose_device, choose_dtype, load_checkpoint
    from .local import LocalModel

    place = choose_device(device)
    network, tokenizer = load_checkpoint(spec, CausalModel, place, choose_dtype(dtype, place))
    return LocalModel(network, tokenizer, name=spec, cache=cache)
