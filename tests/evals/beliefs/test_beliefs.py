from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from fractal_librarian import Effect, capability
from fractal_librarian.broker.search.token_cost import estimate_tokens
from fractal_librarian.evals.beliefs import BELIEFS, beliefs_of, by_urgency, lines
from fractal_librarian.evals.beliefs.view import MOST_BELIEFS
from fractal_librarian.evals.trace.events import ActionOutcome, CallReported, Move
from fractal_librarian.journal import Entry, Role
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Operation, Replied, Status

TEST, EDIT, LOOK = ("pytest", "verify"), ("edit", "mutate"), ("ls", "neutral")


def entries(facts):
    now = datetime.now(UTC)
    return [Entry(n, now, "m", Role.AGENT, f.kind, f) for n, f in enumerate(facts, 1)]


def report(call, outcome="ok"):
    what, move = call
    return CallReported(
        tool="Bash", outcome=outcome, move=move, fingerprint=what, source="t", key=""
    )


def states(beliefs):
    return {(belief.kind, belief.state) for belief in beliefs}


def active(beliefs):
    return {kind for kind, state in states(beliefs) if state == "active"}


def believed(agent):
    with agent.broker.journal.reading() as reader:
        found = beliefs_of(reader.entries(agent.mission))
        assert found == by_urgency(reader.row(BELIEFS, agent.mission).beliefs)
    return found


def test_an_imported_repair_goes_from_failure_to_a_report():
    story = entries([report(TEST, "failed"), report(LOOK), report(EDIT), report(TEST)])
    failing = {"pipeline_failed", "failure_signature_active"}
    assert [active(beliefs_of(story[:n])) for n in range(5)] == [
        set(),
        failing,
        failing | {"issue_under_diagnosis"},
        failing | {"fix_attempted", "validation_pending"},
        {"validation_complete", "report_ready"},
    ]
    failure = next(b for b in beliefs_of(story) if b.kind == "pipeline_failed")
    assert (failure.state, failure.receipts) == ("contradicted", ("r1", "r4"))
    assert all(line.endswith("not witnessed)") for line in lines(beliefs_of(story), 100))


def test_the_same_failure_again_contradicts_the_fix():
    found = beliefs_of(entries([report(TEST, "failed"), report(EDIT), report(TEST, "failed")]))
    assert ("fix_attempted", "contradicted") in states(found)
    assert any("gave an error, 2 times (r3" in line for line in lines(found, 200))


def test_another_check_that_passes_does_not_clear_a_failing_one():
    story = [report(EDIT), report(TEST, "failed"), report(("lint", "verify"))]
    found = active(beliefs_of(entries(story)))
    assert "pipeline_failed" in found
    assert "report_ready" not in found


def test_a_change_weakens_what_was_checked():
    found = states(beliefs_of(entries([report(EDIT), report(TEST), report(EDIT)])))
    assert {("validation_complete", "weakened"), ("report_ready", "weakened")} <= found


def test_a_call_that_was_only_cleared_checks_nothing():
    def cleared(effect):
        return Replied(
            call=1,
            operation=Operation.INVOKE,
            name="shell.run",
            effect=effect,
            fingerprint=effect,
            status=Status.OK,
            changes=effect is Effect.MUTATE,
            runtime="Bash",
        )

    (only,) = beliefs_of(entries([cleared(Effect.MUTATE), cleared(Effect.CHECK)]))
    assert (only.kind, only.state, only.witnessed) == ("validation_pending", "active", False)


def test_an_approval_is_pending_then_ready_then_used(rig):
    agent = rig.grant(ask=["files.write"])
    agent.invoke("files.write", path=rig.workspace / "a", text="x")
    assert active(believed(agent)) == {"user_approval_pending"}
    operator_actions.approve(rig.journal, agent.mission)
    assert active(believed(agent)) == {"action_ready"}
    assert agent.follow(agent.invoke("mission.status")).status == "ok"
    assert active(believed(agent)) == {"validation_pending"}


def test_a_stop_blocks_until_it_is_lifted(rig):
    agent = rig.grant()
    agent.invoke("files.list", path=rig.outside)
    assert active(believed(agent)) == {"action_blocked"}
    operator_actions.resume(rig.journal, agent.mission)
    assert states(believed(agent)) == {("action_blocked", "retired")}


def test_only_a_proof_of_the_whole_goal_makes_the_report_ready(rig):
    agent = rig.grant(done_when=["archive.verify"])
    (rig.folder("photos/part") / "a.txt").write_text("a")
    for source, ready in ((rig.source / "part", False), (rig.source, True)):
        agent.invoke("archive.classify", source=source, destination=rig.destination)
        agent.invoke("archive.copy", destination=rig.destination)
        agent.invoke("archive.verify", destination=rig.destination)
        assert "validation_complete" in active(believed(agent))
        assert ("report_ready" in active(believed(agent))) is ready
    agent.invoke("files.write", path=rig.workspace / "a", text="x")
    assert active(believed(agent)) == {"validation_pending"}


def test_an_ordinary_read_rewrites_nothing(rig):
    @capability("t.look", effect=Effect.READ)
    def look() -> int:
        """Look."""
        return 1

    rig.offer(look)
    agent = rig.grant()
    agent.invoke("files.read", path=rig.source / "absent")
    agent.invoke("t.look")
    assert "issue_under_diagnosis" in active(believed(agent))
    with rig.journal.reading() as reader:
        row, (head, _) = reader.row(BELIEFS, agent.mission), reader.head()
    agent.invoke("t.look")
    with rig.journal.reading() as reader:
        folded = [e for e in reader.entries(agent.mission, after=head) if BELIEFS.key(e)]
    assert folded
    # The journal writes a row only if the fold returns a new object.
    assert all(BELIEFS.fold(row, entry) is row for entry in folded)


def test_a_flood_of_refusals_hides_no_other_kind():
    flood = [report((str(n), "neutral"), "refused") for n in range(100)]
    found = beliefs_of(entries([report(EDIT), *flood]))
    assert len(found) == MOST_BELIEFS
    assert [line.split(" :: ")[0] for line in lines(found, 285)] == [
        "action_blocked",
        "validation_pending",
    ]


CALLS = st.tuples(st.integers(0, 40).map(str), st.sampled_from(Move))


@given(
    st.lists(st.builds(report, CALLS, st.sampled_from(ActionOutcome)), max_size=80),
    st.integers(0, 120),
)
def test_lines_fit_their_budget_and_cite_real_entries(reports, budget):
    story = entries(reports)
    found = beliefs_of(story)
    said = lines(found, budget)
    assert estimate_tokens("\n".join(said)) <= budget
    assert len(set(said)) == len(said)
    assert set(said) <= set(lines(found, budget + 30))
    assert {r for belief in found for r in belief.receipts} <= {e.receipt for e in story}


def test_the_command_shows_the_beliefs_at_any_receipt(rig, librarian):
    agent = rig.grant()
    failed = agent.invoke("files.read", path=rig.source / "a")
    (rig.source / "a").write_text("a")
    agent.invoke("files.read", path=rig.source / "a")
    command = ("trace", "beliefs", agent.mission)
    assert "No belief is active" in librarian(*command).out
    assert "contradicted" in librarian(*command, "--all").out
    (then,) = librarian(*command, "--at", failed.receipt, "--json").json["beliefs"]
    assert (then["type"], then["receipts"]) == ("failure_signature_active", [failed.receipt])
    assert librarian(*command, "--at", "r999").status == 2
    assert librarian("trace", "beliefs", "nobody").status == 2
