from pathlib import Path

import pytest
from pydantic import BaseModel, FilePath

from fractal_librarian import Effect, capability


class Nested(BaseModel):
    where: Path


@pytest.mark.parametrize("kind", [Path, FilePath, list[Path], Path | None, Nested])
def test_a_path_that_the_lease_would_not_see_is_refused_at_declaration(kind):
    def read(path: kind) -> int:
        """Read."""

    with pytest.raises(TypeError, match="use ReadPath"):
        capability("notes.read", effect=Effect.READ)(read)


def test_a_coroutine_is_refused_at_declaration():
    async def read() -> int:
        """Read."""

    with pytest.raises(TypeError, match="plain def"):
        capability("notes.read", effect=Effect.READ)(read)


def test_an_effect_given_as_text_counts_as_that_effect_or_is_refused():
    def change() -> int:
        """Change."""

    assert capability("notes.change", effect="mutate")(change).effect is Effect.MUTATE
    with pytest.raises(ValueError, match="'write' is not a valid Effect"):
        capability("notes.change", effect="write")(change)


def test_the_example_for_writing_a_file_works_once_it_is_filled_in(rig):
    agent = rig.grant()
    example = agent.invoke("files.write").error["contract"]["example"]
    path = example["arguments"]["path"].replace("<name>", "note.txt")
    assert agent.invoke("files.write", path=path, text="Plums.").status == "ok"
