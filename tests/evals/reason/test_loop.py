import ast
from pathlib import Path

import pytest

from fractal_librarian.evals import reason
from fractal_librarian.evals.reason import routing, stages, tasks
from fractal_librarian.evals.reason.routing import ReasoningStage, scaffold

MOVE = "Copy 1,300 photos from /media/card to /srv/archive without overwriting anything."
CHOICE = "Should we use SQLite or Postgres for the journal? It must work offline."


@pytest.mark.parametrize(
    ("task", "model", "route"),
    [
        (MOVE, "llama3.2:3b", "light"),
        (CHOICE, "big-405b", "full"),
        ("Why is tests/test_retry.py flaky?", None, "full"),
        ("What is a checksum?", None, "skip"),
        ("What is the latest release?", None, "light"),
        ("Sort the photos.", "llama3.2:3b", "full"),
        ("Sort the photos.", None, "light"),
        ("Delete the old photos.", "big-405b", "full"),
    ],
)
def test_the_route_follows_the_task_and_the_model(task, model, route):
    assert routing.choose_route(tasks.read(task), routing.tier_of(model)).route == route


@pytest.mark.parametrize(
    "stage", [stages.intake, stages.plan, stages.rubric, stages.sweep_checklist]
)
def test_each_stage_is_short_and_built_from_the_tasks_particulars(stage):
    move, choice = (stage(tasks.read(task)).model_dump_json() for task in (MOVE, CHOICE))
    assert all(part in move for part in ("/media/card", "1,300 photos", "without overwriting"))
    assert all(part in choice for part in ("SQLite", "Postgres", "must work offline"))
    assert max(len(move), len(choice)) < 900


def test_a_plan_has_six_moves_and_tries_to_disconfirm_first():
    moves = stages.plan(tasks.read(CHOICE)).moves
    assert (len(moves), moves[0]) == (6, "Look for one fact that rules out SQLite or Postgres.")


def test_each_stage_can_be_left_out_of_the_prompt():
    alone = [scaffold(MOVE, [stage]) for stage in ReasoningStage]
    assert all(alone)
    assert scaffold(MOVE) == "\n\n".join(alone)
    assert scaffold(MOVE, []) == ""


def test_the_core_reaches_no_file_process_socket_or_clock():
    folder = Path(reason.__file__).parent
    plain = {"re", "json", "enum", "typing", "dataclasses", "collections.abc"}
    pure = ("evals.reason", "evals.figures", "evals.rating_scale", "journal.Value")
    for path in (*folder.glob("*.py"), folder.parent / "figures.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                assert {alias.name for alias in node.names} <= plain, path
            elif isinstance(node, ast.ImportFrom) and node.module not in plain:
                names = [f"{node.module}.{alias.name}".partition(".")[2] for alias in node.names]
                assert all(name.startswith(pure) for name in names), path
            elif isinstance(node, ast.Name):
                assert node.id not in {"open", "print", "exec", "eval", "__import__"}, path
