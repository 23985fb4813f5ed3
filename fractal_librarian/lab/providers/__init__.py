"""Clients for real models. The `models` extra is not imported until `connect` is called."""

from fractal_librarian.base.extras import install_command
from fractal_librarian.lab.model import Model, ModelUnavailable
from fractal_librarian.lab.providers.spec import ModelSpec

__all__ = ["ModelSpec", "connect"]


def connect(spec: ModelSpec) -> Model:
    """Return a thread-safe model without sending a request. Raise ModelUnavailable."""
    key = spec.key()
    try:
        from fractal_librarian.lab.providers.client import HttpModel

        return HttpModel(spec, key)
    except ImportError as error:
        install = install_command("models")
        raise ModelUnavailable(f"Running a model needs the `models` extra: {install}") from error
