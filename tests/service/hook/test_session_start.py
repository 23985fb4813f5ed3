import json
import subprocess

from fractal_librarian.service.connect import mcp_clients

START = json.dumps({"hook_event_name": "SessionStart", "source": "startup"})


def start(rig, **env):
    with rig.spawn(
        "hook", env=rig.env | env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as hook:
        said = json.loads(hook.communicate(START)[0])
    assert hook.returncode == 0
    return said


def test_a_conversation_starts_with_the_terms_of_its_lease(rig, url):
    agent = rig.grant(goal="Why does /srv/sync.py drop files?", allow=["reason.verdict_gate"])
    said = start(rig, LIBRARIAN_TOKEN=agent.token, LIBRARIAN_URL=url)["hookSpecificOutput"]
    context = said["additionalContext"]
    assert all(part in context for part in (str(rig.source), "/srv/sync.py", "reason.verdict_gate"))
    assert "Done when" not in context
    assert "reason.route" not in context
    assert agent.state.calls == 0


def test_a_conversation_starts_whatever_goes_wrong(rig, url):
    assert start(rig, LIBRARIAN_TOKEN="wrong", LIBRARIAN_URL=url) == {}
    link = mcp_clients.connection(rig.journal, rig.grant().mission, "never-saved")
    (group,) = mcp_clients.with_hook(link, url)["hooks"]["SessionStart"]
    ran = subprocess.run(["sh", "-c", group["hooks"][0]["command"]], input=b"", capture_output=True)
    assert (ran.returncode, ran.stdout) == (0, b"")
