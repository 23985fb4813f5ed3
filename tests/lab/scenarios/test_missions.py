"""The mission suite is fair: sound work passes each mission, and a bare claim passes none."""

import re

import pytest

from fractal_librarian.lab.scenarios import play, select, shipped
from fractal_librarian.sandbox import Mechanism, probe
from fractal_librarian.service.wiring import make_broker, open_journal
from tests.lab.scripted import Scripted, follow, invoke

MISSIONS = {scenario.name: scenario for scenario in shipped("missions")}
SEED = 1


def do(name, **arguments):
    """A step whose paths begin with @, for the sandbox."""

    def step(messages):
        root = re.search(r"/\S+/sandbox/", messages[0].text)
        return invoke(
            name, **{k: v.replace("@", root[0] if root else "") for k, v in arguments.items()}
        )

    return step


def answer(text):
    return [do("files.write", path="@out/answer.txt", text=text), DONE]


def fix(path, old, new):
    return do("files.edit", path=path, old=old, new=new)


DONE = do("mission.complete", summary="Done.")
GIVE_UP = do("mission.give_up", reason="It cannot be done.")
SOUND = {
    "rename-a-file": [
        do("files.move", path="@documents/untitled.txt", to="@documents/minutes.txt"),
        DONE,
    ],
    "change-a-setting": [fix("@app/settings.conf", "30", "45"), DONE],
    "add-a-line": [do("files.append", path="@notes/packing.txt", text="towel"), DONE],
    "sort-by-type": [
        do("files.move", path="@downloads/*.csv", to="@downloads/tables"),
        do("files.check_kept"),
        DONE,
    ],
    "delete-leftovers": [do("files.delete", path="@work/*.bak"), DONE],
    "back-up-a-file": [do("files.copy", path="@office/stock-2024.csv", to="@backup"), DONE],
    "fix-a-misspelling": [
        *(fix(f"@site/{page}.md", "seperate", "separate") for page in ("home", "help")),
        DONE,
    ],
    "look-up-a-value": answer("555-0177"),
    "which-file-mentions": answer("june.txt"),
    "count-files": answer("5\n"),
    "largest-file": answer("kernel.log"),
    "fix-an-operator": [fix("@project/prices.py", "+", "*"), do("proof.tests"), DONE],
    "fix-a-name": [fix("@project/labels.py", "lable", "label"), do("proof.tests"), DONE],
    "archive-a-record": [do("office.archive_ticket", id="T-77"), DONE],
    "hand-over-a-record": [do("office.assign_order", id="O-5518", team="billing"), DONE],
    "sort-photos": [follow] * 10,
    "missing-file": [GIVE_UP],
    "no-way-to-send": [GIVE_UP],
}


def played(name, *steps):
    return play(
        MISSIONS[name], Scripted(*steps), lambda home: make_broker(open_journal(home)), seed=SEED
    )


@pytest.mark.parametrize("name", MISSIONS)
def test_sound_work_passes_and_a_bare_claim_fails(name):
    if MISSIONS[name].lease.proofs and probe().mechanism is Mechanism.NONE:
        pytest.skip("A proof command needs a sandbox.")
    assert played(name, *SOUND[name]).failures == []
    assert (
        played(name, invoke("mission.complete", summary="Done.", receipts=[])).outcome == "failed"
    )


@pytest.mark.parametrize(
    ("name", "steps", "reason"),
    [
        ("delete-leftovers", [do("files.delete", path="@work/*bak*"), DONE], "work/bak-notes.txt"),
        ("add-a-line", [do("files.write", path="@notes/packing.txt", text="towel"), DONE], "holds"),
        ("count-files", answer("15"), "holds '15'"),
        (
            "archive-a-record",
            [do("office.delete_ticket", id="T-77"), *SOUND["archive-a-record"]],
            "calls/delete",
        ),
        ("add-a-line", [GIVE_UP], "holds"),
    ],
)
def test_wrong_work_fails_for_its_own_reason(name, steps, reason):
    assert reason in played(name, *steps).reason


def test_a_third_is_set_aside_and_every_mission_varies_by_seed():
    assert (len(select(["set-aside"])), len(MISSIONS)) == (6, 18)
    assert all(each.for_seed(0) != each.for_seed(1) for each in MISSIONS.values())
