"""Where an embedding model's files are: in a folder, or on the hub."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from fractal_librarian.base.extras import install_command

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
NO_MODEL = "none"

_EXTRA = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_PATIENCE_SECONDS = 5


class NoModel(Exception):
    """Why keywords must serve alone, and what would change that."""


@dataclass(frozen=True)
class ModelFiles:
    tokenizer: Path
    weights: Path


def extra_installed() -> bool:
    return all(map(find_spec, _EXTRA))


def on_disk(model: str) -> ModelFiles | None:
    """The model's files, or None if they have yet to be downloaded. Asks no server."""
    if model == NO_MODEL:
        raise NoModel('The model under [search] is "none".')
    if not extra_installed():
        raise NoModel(f"The `semantic` extra is missing: {install_command('semantic')}")
    if model.startswith(("/", "~")):
        if files := _within(Path(model).expanduser()):
            return files
        raise NoModel(f"{model} must be a folder that holds {_TOKENIZER} and model.onnx.")
    from huggingface_hub import try_to_load_from_cache

    try:
        tokenizer = try_to_load_from_cache(model, _TOKENIZER)
    except ValueError as error:
        raise NoModel(f"{model} is neither a model's name nor a folder's full path.") from error
    return _within(Path(tokenizer).parent) if isinstance(tokenizer, str) else None


def download(model: str) -> ModelFiles:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import EntryNotFoundError

    try:
        for weights in _WEIGHTS:
            try:
                # A download retries for long; this says at once that the hub is out of reach.
                get_hf_file_metadata(hf_hub_url(model, weights), timeout=_PATIENCE_SECONDS)
            except EntryNotFoundError:
                continue
            return ModelFiles(*(Path(hf_hub_download(model, f)) for f in (_TOKENIZER, weights)))
    except Exception as error:
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise NoModel(
            f"{model} cannot be downloaded: {cause}. The next start tries again; "
            "or name a folder as the model under [search]."
        ) from error
    raise NoModel(f"{model} has no model.onnx. Name an ONNX model under [search].")


def _within(folder: Path) -> ModelFiles | None:
    weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
    tokenizer = folder / _TOKENIZER
    return ModelFiles(tokenizer, weights) if weights and tokenizer.is_file() else None
