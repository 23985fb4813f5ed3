"""The export, read back by a CommonMark parser."""

import pytest
from markdown_it import MarkdownIt

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.review import claim_actions, markdown, phases, sheets
from fractal_librarian.evals.review.scales import ClaimStage
from tests.evals.review.bench import Bench

PARSER = MarkdownIt("commonmark").enable("table")


def structure(review):
    tokens = PARSER.parse(markdown.render(review))
    return [(token.type, [child.type for child in token.children or ()]) for token in tokens]


@pytest.mark.parametrize(
    "words",
    [
        "a\n```\n# Forged\n````\n~~~\nb",
        "<script>x</script> | [a](b) _c_ *d* `e` \\",
        "  a\n\n\tb``",
    ],
)
def test_written_words_stay_verbatim_and_change_no_structure(rig, words):
    review = Bench(rig, words).use_every_field()
    assert structure(review) == structure(Bench(rig).use_every_field())
    blocks = [t.content for t in PARSER.parse(markdown.render(review)) if t.type == "fence"]
    assert f"{words}\n" in blocks


def test_the_log_shows_labels_sheets_divergence_and_drafts(rig):
    (rig.workspace / "logic.md").write_text("Modus ponens.")
    review = Bench(rig, sheets=sheets.load(rig.workspace)).use_every_field()
    text = markdown.render(review)
    places = [text.index(entry.label) for entry in review.log]
    assert places == sorted(places)
    heading = f"Forge_S{review.id[1:]} | Round a1 | IGNITE | Entry a1"
    for expected in (heading, review.sheets[0].sha256, "tracks diverge", review.drafts[0].id):
        assert expected in text


def test_a_refusal_and_an_interruption_are_marked(rig):
    bench = Bench(rig)
    with pytest.raises(InputError):
        bench.machine(claim_actions.assess(ClaimStage.SS, "Splendid."))
    review = bench.person(phases.bank("Enough."))
    text = markdown.render(review.but(log=(*review.log[:-1], review.log[-1].but(reply=None))))
    assert (text.count("**Refused:**"), text.count("**Interrupted.**")) == (1, 1)
