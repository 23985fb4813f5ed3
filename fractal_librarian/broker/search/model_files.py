"""Finds an embedding model's files on disk, or downloads them from the Hugging Face hub."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from fractal_librarian.base.extras import install_command

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
NO_MODEL = "none"

_EXTRA = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_TIMEOUT_SECONDS = 5


class EmbeddingModelError(Exception):
    """The model cannot be used. The message gives the cause and the fix."""


@dataclass(frozen=True)
class ModelFiles:
    tokenizer: Path
    weights: Path


def extra_installed() -> bool:
    return all(map(find_spec, _EXTRA))


def on_disk(model: str) -> ModelFiles | None:
    """Return the model's files, or None if they need downloading. This uses no network."""
    if model == NO_MODEL:
        raise EmbeddingModelError('The model under [search] is "none".')
    if not extra_installed():
        raise EmbeddingModelError(f"The `semantic` extra is missing: {install_command('semantic')}")
    if model.startswith(("/", "~")):
        if files := _find_files(Path(model).expanduser()):
            return files
        raise EmbeddingModelError(
            f"{model} must be a folder that contains {_TOKENIZER} and model.onnx."
        )
    from huggingface_hub import try_to_load_from_cache

    try:
        tokenizer = try_to_load_from_cache(model, _TOKENIZER)
    except ValueError as error:
        raise EmbeddingModelError(
            f"{model} is neither a model's name nor a folder's full path."
        ) from error
    return _find_files(Path(tokenizer).parent) if isinstance(tokenizer, str) else None


def download(model: str) -> ModelFiles:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import EntryNotFoundError

    try:
        for weights in _WEIGHTS:
            try:
                # Fail quickly if the hub is unreachable. A download would retry for a long time.
                get_hf_file_metadata(hf_hub_url(model, weights), timeout=_TIMEOUT_SECONDS)
            except EntryNotFoundError:
                continue
            return ModelFiles(*(Path(hf_hub_download(model, f)) for f in (_TOKENIZER, weights)))
    except Exception as error:
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise EmbeddingModelError(
            f"{model} cannot be downloaded: {cause}. The next start tries again; "
            "or name a folder as the model under [search]."
        ) from error
    raise EmbeddingModelError(f"{model} has no model.onnx. Name an ONNX model under [search].")


def _find_files(folder: Path) -> ModelFiles | None:
    weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
    tokenizer = folder / _TOKENIZER
    return ModelFiles(tokenizer, weights) if weights and tokenizer.is_file() else None
