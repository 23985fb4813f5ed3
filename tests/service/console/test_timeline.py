import html
import re

from fractal_librarian.evals.forge import ratings
from fractal_librarian.evals.rating_scale import Dimension
from fractal_librarian.service.missions import reports, timeline_index


def walk(visitor, path, query, rel="next"):
    """Each page's receipts and query, to the end of the links."""
    while query:
        text = visitor.get(path + query).text
        yield re.findall(r'class="receipt"[^>]*>(r\d+)', text), query
        link = re.search(f'rel="{rel}" href="(.*?)"', text)
        query = link and html.unescape(link[1])


def test_pages_hold_each_matching_receipt_once_in_both_directions(rig, log_in, monkeypatch):
    monkeypatch.setattr(timeline_index, "ENTRIES_PER_PAGE", 3)
    agent, other, mentor = rig.grant(), rig.grant(), log_in("mentor")
    path, failed = f"/missions/{agent.mission}/timeline", []
    for _ in range(2):  # the second time, the filters have to catch up
        for n in range(4):
            failed.insert(0, agent.invoke("files.read", path=rig.source / str(n)).receipt)
            agent.invoke("files.list", path=rig.source)
            other.invoke("files.read", path=rig.source / str(n))
        with rig.journal.reading() as reader:
            every = [
                entry.receipt
                for entry in reader.entries(agent.mission, newest_first=True)
                if entry.kind != "call"
            ]
        for query, expected in {
            "?show=problems": failed,
            "?show=problems&capability=files.read": failed,
            "?show=problems&capability=files.list": [],
            "?show=people": every[-2:],
            "?show=everything": every,
        }.items():
            pages, queries = zip(*walk(mentor, path, query), strict=True)
            assert [receipt for page in pages for receipt in page] == expected
            assert tuple(page for page, _ in walk(mentor, path, queries[-1], "prev")) == pages[::-1]


def test_missions_come_in_pages_newest_first(rig, log_in, monkeypatch):
    monkeypatch.setattr(reports, "MISSIONS_PER_PAGE", 2)
    for _ in range(3):
        rig.grant()
    mentor = log_in("mentor")
    pages = [mentor.get("/missions", params={"page": page}).text for page in (1, 2)]
    assert [re.findall(r"<strong>test-(\d)", page) for page in pages] == [["3", "2"], ["1"]]
    assert ['rel="next"' in page for page in pages] == [True, False]


def test_a_self_rating_is_hidden_until_the_mentor_has_rated(rig, log_in):
    agent, mentor = rig.grant(), log_in("mentor")
    seen = agent.invoke("files.list", path=rig.source).receipt
    own = {"dimension": "evidence", "metal": "gold", "quarter": 4, "receipts": [seen]}
    rated = agent.invoke("forge.rate", reason="flawless", **own)
    assert rated.status == "ok"
    mentor.headers["Authorization"] = f"Bearer {mentor.token}"
    paths = [
        f"{face}/missions/{agent.mission}/{tail}"
        for face in ("", "/admin")
        for tail in ("timeline", f"receipts/{rated.receipt}")
    ]
    for text in (mentor.get(path).text for path in paths):
        assert "Veiled" in text
        assert not re.search("gold|flawless", text, re.IGNORECASE)
    search = f"/missions/{agent.mission}/timeline?search=flawless"
    assert "Nothing matches" in mentor.get(search).text
    ratings.rate(rig.journal, agent.mission, Dimension("evidence"), None, reason="Not seen.")
    assert "Nothing matches" not in mentor.get(search).text
    assert all("flawless" in mentor.get(path).text for path in paths)


def test_bad_input_is_explained(rig, log_in):
    agent, other, operator = rig.grant(), rig.grant(), log_in("operator")
    here, foreign = f"/missions/{agent.mission}", other.invoke("mission.status").receipt
    for path, code in {
        "/?page=0": 400,
        f"{here}/timeline?search=%ff%00'": 200,
        f"/?page={10**30}": 200,
        "/missions/%00%ff": 404,
        f"{here}/receipts/{foreign}": 404,
        f"{here}/timeline?before={10**30}": 400,
        f"{here}/timeline?show=x": 400,
        f"{here}/timeline?capability=%ff%00'": 200,
    }.items():
        assert operator.get(path).status_code == code, path
    for fields in ({}, {"time": "soon"}, {"time": "9" * 40 + "d"}, {"calls": "x"}):
        assert operator.submit(f"{here}/extend", **fields).status_code == 400, fields
    assert operator.submit(f"{here}/approve/r1").status_code == 400
    assert "at least one folder" in operator.submit("/leases/new").text
    assert "not a full path" in operator.submit("/leases/new", sources="photos").text
    assert "not valid TOML" in operator.submit("/leases/grant", text="=").text
