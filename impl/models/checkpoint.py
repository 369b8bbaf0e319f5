"""Loads a hub id, a folder or a PEFT adapter: safetensors only, and no remote code."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import are_progress_bars_disabled
from safetensors import safe_open
from transformers.utils import logging

from ..errors import InputError, first_line

_WANTED = ["*.json", "*.jinja", "*.txt", "*.model", "model*.safetensors", "adapter*.safetensors"]
# Exports and training runs, but not a sentence model's "1_Pooling".
_OTHER_FOLDERS = "[!0-9]*/*"
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_LOCAL = {"local_files_only": True, "trust_remote_code": False}


class CausalModel:
    """Loads a language model, or a multimodal model that has one inside it."""

    @staticmethod
    def from_pretrained(folder: Path, **options: Any) -> Any:
        config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL)
        if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            # Encoders such as BERT are in that mapping too, and would see the future.
            if getattr(config, "is_decoder", True) or "MaskedLM" not in str(config.architectures):
                return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
        elif type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            return transformers.AutoModelForImageTextToText.from_pretrained(folder, **options)
        raise ValueError(f"the architecture {config.model_type} is not a causal language model")


def choose_device(device: str | None = None, *, worker: int = 0) -> torch.device:
    """Return the named device, or else CUDA (one GPU per worker), MPS or the CPU."""
    if device is not None:
        try:
            return torch.empty(0, device=device).device
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"cannot use the device {device!r}: {first_line(error)}") from None
    if torch.cuda.is_available():
        return torch.device("cuda", worker % torch.cuda.device_count())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def choose_dtype(dtype: str | None, device: torch.device) -> torch.dtype:
    """Return the named type, or else bfloat16 on a GPU that has it and float32 elsewhere."""
    if dtype is None:
        fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if fast else torch.float32
    if dtype not in _DTYPES:
        raise InputError(f"unknown dtype {dtype!r}: choose from {', '.join(_DTYPES)}")
    return _DTYPES[dtype]


def locate(spec: str, revision: str | None = None) -> Path:
    """Return the folder that holds `spec`, downloading a hub model if need be."""
    if Path(spec).expanduser().is_dir():
        return Path(spec).expanduser()
    if spec.startswith((".", "/", "~")) or Path(spec).exists():
        raise InputError(f"cannot load the model {spec}: there is no such folder")
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return Path(
            snapshot_download(
                spec, revision=revision, allow_patterns=_WANTED, ignore_patterns=_OTHER_FOLDERS
            )
        )
    except (HfHubHTTPError, HFValidationError, LocalEntryNotFoundError, OSError) as error:
        raise InputError(
            f"cannot load the model {spec}: it is not a folder, and the Hugging Face hub "
            f"did not supply it ({first_line(error)})"
        ) from None


def is_encoder_decoder(spec: str) -> bool:
    with _one_line_errors(spec):
        folder = locate(spec)
        has_config = (folder / "config.json").exists()
        return (
            has_config
            and transformers.AutoConfig.from_pretrained(folder, **_LOCAL).is_encoder_decoder
        )


def load_checkpoint(
    spec: str, auto_class: Any, device: torch.device, dtype: torch.dtype, *, reader: Any = None
) -> tuple[Any, Any]:
    """Return the network, with any adapter applied, and its tokenizer (or other `reader`)."""
    with _one_line_errors(spec):
        network, words = _load_network(locate(spec), auto_class, dtype)
        if not any(words.glob("tokenizer*")) and not any(words.glob("vocab*")):
            raise FileNotFoundError(f"{words} has no tokenizer files")
        tokenizer = (reader or transformers.AutoTokenizer).from_pretrained(words, **_LOCAL)
        # Weights may still be mapped from their file, which a trainer can overwrite.
        for weight in network.to(device).parameters():
            if device.type == "cpu" and not weight.untyped_storage().resizable():
                weight.data = weight.data.clone()
    return network.eval().requires_grad_(False), tokenizer


def _load_network(folder: Path, auto_class: Any, dtype: torch.dtype) -> tuple[Any, Path]:
    """Return the network, and the folder that holds its tokenizer."""
    if (adapter := folder / "adapter_config.json").exists():
        settings = json.loads(adapter.read_bytes())
        base = locate(str(settings["base_model_name_or_path"]), settings.get("revision"))
        network, words = _load_network(base, auto_class, dtype)
        return _adapted(network, folder), folder if any(folder.glob("tokenizer*")) else words
    if not (folder / "config.json").exists():
        raise FileNotFoundError(f"{folder} has no config.json")
    network, info = auto_class.from_pretrained(
        folder, dtype=dtype, use_safetensors=True, output_loading_info=True, **_LOCAL
    )
    # transformers would fill these with random numbers and carry on.
    if absent := sorted(key for key in info["missing_keys"] if "pooler" not in key):
        raise ValueError(f"the checkpoint lacks {len(absent)} weights, such as {absent[0]}")
    return network, folder


def _adapted(network: Any, folder: Path) -> Any:
    from peft import PeftModel

    if not (weights := folder / "adapter_model.safetensors").exists():
        raise FileNotFoundError(f"{folder} has no adapter_model.safetensors")
    embeddings = network.get_input_embeddings()
    name = next(name for name, module in network.named_modules() if module is embeddings)
    with safe_open(weights, "pt") as file:
        # An adapter that added tokens holds the larger embedding matrix.
        for key in filter(re.compile(rf"\.{name}\.(base_layer\.)?weight$").search, file.keys()):
            network.resize_token_embeddings(file.get_slice(key).get_shape()[0], mean_resizing=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore")
        warnings.filterwarnings("error", message=".*missing adapter keys")
        adapted = PeftModel.from_pretrained(network, folder, torch_device="cpu")
    if adapted.active_peft_config.is_prompt_learning:
        raise ValueError("prompt-tuning adapters are not supported")
    return merged(adapted)


def merged(adapted: Any) -> Any:
    """Return a PEFT model's network, with the adapter merged in if that changes no result.

    Below float32 a small update would be rounded away, and a tied matrix has two uses.
    """
    network = adapted.get_base_model()
    ends = network.get_input_embeddings(), network.get_output_embeddings()
    if network.dtype != torch.float32 or any(hasattr(end, "base_layer") for end in ends):
        return network
    return adapted.merge_and_unload()


@contextmanager
def _one_line_errors(spec: str) -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), not are_progress_bars_disabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The loaders raise a dozen unrelated types for a damaged file.
        raise InputError(f"cannot load the model {spec}: {first_line(error)}") from None
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
