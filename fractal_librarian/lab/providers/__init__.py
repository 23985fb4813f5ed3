"""Real models behind `dialogue.Model`. The `models` extra is imported only on connecting."""

from fractal_librarian.base.extras import install_command
from fractal_librarian.lab.model import Model, Unavailable
from fractal_librarian.lab.providers.client import ContextFull
from fractal_librarian.lab.providers.spec import Spec

__all__ = ["ContextFull", "Spec", "connect"]


def connect(spec: Spec) -> Model:
    """A model that threads may share. Sends nothing yet. Raises Unavailable."""
    key = spec.key()
    try:
        from fractal_librarian.lab.providers.client import Served

        return Served(spec, key)
    except ImportError as error:
        install = install_command("models")
        raise Unavailable(f"Running a model needs the `models` extra: {install}") from error
