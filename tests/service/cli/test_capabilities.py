import subprocess

import pytest

from fractal_librarian.broker.search import model_files
from fractal_librarian.service.serving import search_mode
from fractal_librarian.service.settings import SearchSettings


def test_the_list_compares_the_catalogue_with_the_surface(librarian):
    assert "media.read_metadata" in librarian("capabilities").out
    listed = librarian("capabilities", "list", "--json").json
    assert listed["cost"]["catalogue"]["tools"] == len(listed["capabilities"])
    assert listed["cost"]["catalogue"]["tokens"] > listed["cost"]["surface"]["tokens"]


def test_search_takes_loose_words(librarian):
    found = librarian("capabilities", "search", "cancel", "jobs", "--limit", 1, "--json").json
    assert [match["name"] for match in found["matches"]] == ["jobs.cancel"]
    assert "Nothing fits" in librarian("capabilities", "search", "zebra").out
    assert librarian("capabilities", "search").status == 2


def test_inspect_shows_a_contract_or_the_nearest_name(librarian):
    assert "files.read(path: path" in librarian("capabilities", "inspect", "files.read").out
    wrong = librarian("capabilities", "inspect", "files.raed")
    assert wrong.status == 2
    assert "Did you mean files.read" in wrong.err


def test_listing_loads_no_model(rig):
    env = rig.env | {"LIBRARIAN_SEARCH_MODEL": str(rig.root), "PYTHONPROFILEIMPORTTIME": "1"}
    process = rig.spawn("capabilities", env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    _, imported = process.communicate()
    assert "search.index" in imported
    assert not any(word in imported for word in ("onnxruntime", "huggingface", "keywords only"))


@pytest.mark.skipif(not model_files.extra_installed(), reason="needs the semantic extra")
def test_the_search_mode_comes_with_its_reason(tmp_path):
    for model, why in [
        ("none", '"none"'),
        (str(tmp_path), "must be a folder that contains"),
        ("nobody/nothing", "not downloaded yet"),
        ("./a b", "neither a model's name"),
    ]:
        found = search_mode(SearchSettings(model=model))
        assert not found.semantic
        assert why in found.why
    for name in ("tokenizer.json", "model.onnx"):
        (tmp_path / name).touch()
    assert search_mode(SearchSettings(model=str(tmp_path))).semantic
