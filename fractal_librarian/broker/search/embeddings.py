"""Computes embeddings of the catalogue in the background, and caches them on disk."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from blake3 import blake3

from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.schemas import properties_of
from fractal_librarian.broker.search import model_files
from fractal_librarian.broker.search.index import SearchIndex, Similarity
from fractal_librarian.broker.search.keywords import full_description, split_name

log = logging.getLogger(__name__)

_FILE = "vectors-v1.db"

_MAX_TEXT_CHARS = 1000
_SAVE_EVERY = 100


class VectorCache:
    """Embeddings keyed by model and text. Errors are only logged, as it can be rebuilt."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        with self._logging_errors(), self._opened() as db:
            for key in keys:
                found.update(db.execute("SELECT key, vector FROM vectors WHERE key = ?", (key,)))
        return found

    def write(self, vectors: Mapping[bytes, bytes]) -> None:
        with self._logging_errors(), self._opened() as db:
            db.executemany("REPLACE INTO vectors VALUES (?, ?)", vectors.items())

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            yield db

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            log.warning("Embeddings cannot be cached in %s: %s", self._path, error)
        except sqlite3.DatabaseError:
            log.warning("%s is damaged, and will be rebuilt.", self._path)
            with suppress(OSError):
                self._path.unlink()


class TextEncoder(Protocol):
    identity: bytes

    def encode(self, text: str) -> bytes: ...

    def similarity_to(self, vectors: Sequence[bytes]) -> Similarity: ...


class _EmbedderClosed(Exception):
    """Ends the embedding thread."""


def _load_onnx(files: model_files.ModelFiles) -> TextEncoder:
    from fractal_librarian.broker.search.encoder import OnnxEncoder

    return OnnxEncoder(files)


class Embedder:
    """A thread that updates the embeddings whenever the catalogue changes."""

    def __init__(
        self,
        model: str,
        folder: Path,
        load: Callable[[model_files.ModelFiles], TextEncoder] = _load_onnx,
    ) -> None:
        self.error = ""
        """Why semantic search is unavailable, or an empty string."""
        self._model, self._cache, self._load = model, VectorCache(folder), load
        self._changed = threading.Condition()
        self._stale = self._working = True
        self._closed = False
        self._native = threading.Lock()

    @property
    def busy(self) -> bool:
        with self._changed:
            return (self._stale or self._working) and not (self.error or self._closed)

    def start(self, current: Callable[[], SearchIndex]) -> None:
        threading.Thread(target=self._work, args=(current,), name="embedder", daemon=True).start()

    def refresh(self) -> None:
        with self._changed:
            self._stale = True
            self._changed.notify()

    def close(self) -> None:
        """Wait for the current native call, where exiting would abort, but not for a download."""
        self._closed = True
        self.refresh()
        with self._native:
            pass

    def _work(self, current: Callable[[], SearchIndex]) -> None:
        try:
            files = model_files.on_disk(self._model) or model_files.download(self._model)
            with self._step():
                encoder = self._load(files)
            while self._await_change():
                if (index := current()).capabilities:
                    vectors = self._vectors(encoder, index.capabilities)
                    with self._step():
                        index.similarity = encoder.similarity_to(vectors)
        except _EmbedderClosed:
            pass
        except Exception as error:
            expected = isinstance(error, model_files.EmbeddingModelError)
            message = str(error) if expected else f"{self._model} cannot be run: {error}"
            log.warning("Search uses keywords only. %s", message)
            self.error = message

    def _await_change(self) -> bool:
        with self._changed:
            self._working = False
            self._changed.wait_for(lambda: self._stale)
            self._stale, self._working = False, True
        return not self._closed

    def _vectors(self, encoder: TextEncoder, capabilities: Sequence[Capability]) -> list[bytes]:
        texts = [_text_of(found) for found in capabilities]
        keys = [blake3(encoder.identity + text.encode(errors="replace")).digest() for text in texts]
        known = self._cache.read(keys)
        missing = [(key, text) for key, text in zip(keys, texts, strict=True) if key not in known]
        for start in range(0, len(missing), _SAVE_EVERY):
            fresh = {}
            for key, text in missing[start : start + _SAVE_EVERY]:
                with self._step():
                    fresh[key] = encoder.encode(text)
            self._cache.write(fresh)
            known |= fresh
        return [known[key] for key in keys]

    @contextmanager
    def _step(self) -> Iterator[None]:
        with self._native:
            if self._closed:
                raise _EmbedderClosed
            yield


def _text_of(found: Capability) -> str:
    arguments = map(split_name, properties_of(found.input_schema))
    parts = (f"{split_name(found.name)}:", full_description(found), found.keywords, *arguments)
    return " ".join(filter(None, parts))[:_MAX_TEXT_CHARS]
