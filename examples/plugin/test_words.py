from librarian_words import count

from fractal_librarian.testing import mission


def test_counts_words_only_inside_the_lease(tmp_path):
    (notes := tmp_path / "notes").mkdir()
    (notes / "a.txt").write_text("one two\nthree")
    with mission(count, sources=[notes]) as agent:
        assert agent.invoke("words.count", path=notes / "a.txt").result == {"words": 3}
        assert agent.invoke("words.count", path=tmp_path / "b.txt").status == "stopped"
