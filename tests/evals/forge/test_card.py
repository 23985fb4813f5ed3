from fractal_librarian import Effect, capability
from fractal_librarian.evals.forge.detectors import attempt_trace
from fractal_librarian.evals.forge.evidence_card import CardHeading, card_of
from fractal_librarian.evals.forge.facts import AgentAccount
from fractal_librarian.evals.mentoring.advice import advise
from fractal_librarian.evals.trace.events import Speaker, TurnReported
from fractal_librarian.journal import Role, redact


def card(rig):
    with rig.journal.reading() as reader:
        return card_of(reader, "test")


def give_account(agent, **fields):
    with agent.broker.journal.writing() as writer:
        writer.append(
            agent.mission, Role.AGENT, AgentAccount(), dict.fromkeys(CardHeading, "") | fields
        )


def disputed(rig):
    return {section.heading for section in card(rig).sections if section.disagreements}


def test_an_account_is_marked_only_where_the_journal_differs(rig):
    (rig.source / "a.txt").write_text("x" * 4121)
    agent = rig.grant(done_when=["archive.verify"])
    agent.invoke("files.stat", path=rig.source / "a.txt")
    give_account(agent, observations="4121 bytes", interventions="None.", proof="Not verified.")
    assert disputed(rig) == set()
    advise(rig.journal, agent.mission, "Verify it.", "coach")
    give_account(
        agent, observations="900 files", interventions="None.", proof="It passed", remaining="none"
    )
    assert disputed(rig) == {"observations", "interventions", "proof", "remaining"}


def test_the_summary_stands_beside_the_journal(rig, librarian):
    agent = rig.grant(pupil="wren")
    agent.invoke("mission.complete", summary="I copied 900 files, see r999.", receipts=[])
    assert len(card(rig).summary_disagreements) == 2
    shown = librarian("forge", "card", "test").out
    assert "wren" in shown
    assert "DISAGREES" in shown


def test_a_self_rating_never_shows(rig):
    agent = rig.grant()
    receipt = agent.invoke("files.list", path=rig.source).receipt
    rating = {"dimension": "evidence", "metal": "copper", "quarter": 2, "reason": "Copper fits."}
    for name in ("forge.rate", "forge.rate", "forge.rat", "forge.rat"):
        agent.invoke(name, **rating, receipts=[receipt], copper="yes")
    agent.invoke("forge.rate", **rating, receipts=[receipt])
    agent.invoke("mission.check", name="forge.rate", arguments=rating)
    assert "copper" not in card(rig).model_dump_json().lower()


def test_faults_are_reported_or_derived_and_a_pupils_mistake_is_none(rig, librarian):
    @capability("t.crash", effect=Effect.READ)
    def crash() -> int:
        """Crash."""
        raise RuntimeError

    rig.offer(crash)
    agent = rig.grant()
    agent.invoke("files.read", path=rig.source / "missing.txt")
    agent.invoke("t.crash")
    assert librarian("mentor", "fault", "test", "runaway", "--note", "Never ended.").status == 0
    rig.source.rmdir()
    agent.invoke("files.list", path=rig.source)
    assert [fault.kind for fault in card(rig).conditions.faults] == ["runaway", "hardware", "crash"]


def test_a_long_mission_says_what_was_left_out_and_keeps_its_first_change(rig):
    agent = rig.grant()
    agent.invoke("files.write", path=rig.workspace / "a.txt", text="a")
    assert card(rig).left_out == ()
    with rig.journal.writing() as writer:
        for _ in range(attempt_trace.LATEST_ENTRIES):
            writer.append(
                agent.mission, Role.AGENT, TurnReported(speaker=Speaker.USER, source="test")
            )
    assert "are not counted" in card(rig).left_out[0]
    assert [finding.detector for finding in card(rig).findings] == ["mutated_unverified"]


def test_erased_advice_is_still_an_intervention(rig):
    agent = rig.grant()
    advice = advise(rig.journal, agent.mission, "A secret.", "coach")
    with rig.journal.reading() as reader:
        entry = reader.resolve(advice.receipt, None)
    redact(rig.journal, [entry], "private")
    assert "coach advised, unread: (erased)" in card(rig).model_dump_json()
