import json
import socket
import subprocess
import threading

import pytest

from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.search import model_files
from fractal_librarian.broker.search.embeddings import Embedder
from fractal_librarian.broker.search.index import SearchIndex
from fractal_librarian.lease.facts import Effect
from tests.rig import eventually

pytestmark = pytest.mark.skipif(
    not model_files.extra_installed(), reason="needs the semantic extra"
)


class Scripted:
    """Knows one thing: that a puppy is a dog."""

    def __init__(self, identity=b"one"):
        self.identity, self.seen = identity, []

    def encode(self, text):
        self.seen.append(text)
        return text.encode()

    def similarity_to(self, vectors):
        return lambda query: [float(query == "puppy" and b"dog" in it) for it in vectors]


def tool(name, summary):
    return Capability(name, summary, Effect.READ, {}, prepare=None)


def names(catalogue, query, offered=lambda name: True):
    return [match.capability.name for match in catalogue.search(query, offered, 5)]


def settle(catalogue):
    eventually(lambda: not catalogue.indexing)


@pytest.fixture
def catalogue():
    made = Catalogue()
    made.provide("one", [tool("x.tax", "File taxes."), tool("x.walk", "Walk a dog.")])
    return made


@pytest.fixture
def embedder(tmp_path):
    for name in ("tokenizer.json", "model.onnx"):
        (tmp_path / name).write_text("not really")
    return lambda *load: Embedder(str(tmp_path), tmp_path / "search", *load)


def test_keywords_serve_until_the_embeddings_are_ready(catalogue, embedder):
    gate = threading.Event()
    with catalogue.embedding(embedder(lambda _: gate.wait(30) and Scripted())):
        early = catalogue.indexing, names(catalogue, "dogs"), names(catalogue, "puppy")
        gate.set()
        assert early == (True, ["x.walk"], [])
        settle(catalogue)
        assert names(catalogue, "puppy") == ["x.walk"]
        assert names(catalogue, "puppy", lambda name: name != "x.walk") == []


def test_the_model_reads_the_type_of_a_file_in_place_of_its_path(catalogue):
    index, asked = SearchIndex(list(catalogue)), []
    index.similarity = lambda query: asked.append(query) or [0, 0]
    index.search("Save it in /srv/dogs/walks.xlsx.", lambda name: True, 5)
    assert asked == ["Save it in xlsx file."]


def test_only_what_a_provider_changed_is_embedded(catalogue, embedder):
    model = Scripted()
    with catalogue.embedding(embedder(lambda _: model)):
        settle(catalogue)
        catalogue.provide("two", [tool("y.feed", "Feed a dog.")])
        settle(catalogue)
        assert names(catalogue, "puppy") == ["x.walk", "y.feed"]
    assert model.seen[2:] == ["y feed: Feed a dog."]


def test_the_cache_serves_the_same_model_and_mends_itself(catalogue, embedder, tmp_path):
    def embedded_by(model):
        with catalogue.embedding(embedder(lambda _: model)):
            settle(catalogue)
        return len(model.seen)

    assert [embedded_by(Scripted(name)) for name in (b"one", b"one", b"two")] == [2, 0, 2]
    (tmp_path / "search/vectors-v1.db").write_text("damage" * 100)
    assert [embedded_by(Scripted()) for _ in range(2)] == [2, 0]


def test_closing_does_not_wait_for_a_download(catalogue, tmp_path, monkeypatch):
    begun, release = threading.Event(), threading.Event()
    monkeypatch.setattr(model_files, "download", lambda _: (begun.set(), release.wait()))
    with catalogue.embedding(Embedder("nobody/nothing", tmp_path)):
        assert begun.wait(30)
    assert not catalogue.indexing
    release.set()


def search(rig, query, **env):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = rig.spawn("capabilities", "search", query, "--json", env=rig.env | env, **pipes)
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return json.loads(out), err


def test_without_a_hub_keywords_serve_and_the_reason_is_given(rig):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        found, said = search(
            rig,
            "checksum",
            LIBRARIAN_SEARCH_MODEL=model_files.DEFAULT_MODEL,
            HF_ENDPOINT=f"http://127.0.0.1:{deaf.getsockname()[1]}",
            HF_HUB_CACHE=str(rig.folder("hub")),
            NO_PROXY="127.0.0.1",
        )
    assert (found["semantic"], found["matches"][0]["name"]) == (False, "files.hash")
    assert "cannot be downloaded" in said


def test_the_real_model_finds_what_shares_no_word(rig):
    query = "terminate ongoing task"
    found, said = search(rig, query, LIBRARIAN_SEARCH_MODEL=model_files.DEFAULT_MODEL)
    if "cannot be downloaded" in said:
        pytest.skip(said)
    assert "jobs.cancel" not in names(rig.broker.catalogue, query)
    assert found["matches"][0]["name"] == "jobs.cancel"
