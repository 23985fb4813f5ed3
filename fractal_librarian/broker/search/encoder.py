"""Turns text into a unit vector with an ONNX sentence model. Needs the `semantic` extra."""

import os
from collections.abc import Sequence

import numpy as np
from blake3 import blake3

from fractal_librarian.broker.search.index import Similarity
from fractal_librarian.broker.search.model_files import ModelFiles

_MAX_TOKENS = 128
_MAX_QUERY_TOKENS = 64
"""An agent waits while its query is encoded. Keyword search still reads the rest."""


class OnnxEncoder:
    def __init__(self, files: ModelFiles) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer

        self.identity = blake3(files.tokenizer.read_bytes() + files.weights.read_bytes()).digest()
        self._tokenizer = Tokenizer.from_file(str(files.tokenizer)).compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Indexing must leave the other cores to the agents.
        self._session = onnxruntime.InferenceSession(
            str(files.weights), options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [given.name for given in self._session.get_inputs()]

    def encode(self, text: str, max_tokens: int = _MAX_TOKENS) -> bytes:
        """Encode one text. Batching would make a quantised model's vectors depend on each other."""
        whole = self._tokenizer.encode(text.encode(errors="replace").decode(), padding=None).ids
        ids = np.array([[*whole[:-1][: max_tokens - 1], whole[-1]]], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        tokens = self._session.run(None, {name: feed[name] for name in self._inputs})[0]
        mean = tokens.reshape(-1, tokens.shape[-1]).mean(axis=0)
        return bytes((mean / np.linalg.norm(mean)).astype("<f4").tobytes())

    def similarity_to(self, vectors: Sequence[bytes]) -> Similarity:
        matrix = np.frombuffer(b"".join(vectors), "<f4").reshape(len(vectors), -1)

        def similarity(query: str) -> list[float]:
            vector = np.frombuffer(self.encode(query, _MAX_QUERY_TOKENS), "<f4")
            # `@` would use a thread pool, which costs more than it saves at this size.
            return list(np.einsum("ij,j", matrix, vector).tolist())

        return similarity
