"""Runs the example of docs/mentoring.md, with a real server that is really killed."""

import json
import re
import shlex
import socket
import subprocess
from pathlib import Path

from fractal_librarian import Client
from tests.rig import eventually

PAGE = (Path(__file__).parents[3] / "docs" / "mentoring.md").read_text()
ID = re.compile(r"\b[LT]\d+\b")


def steps():
    script = "".join(re.findall(r"```console\n(.*?)```", PAGE, re.S))
    return [step.splitlines() for step in re.split(r"^(?=\$ |agent> )", script, flags=re.M)[1:]]


def shape(line):
    return re.sub(r"\d{4}m\d\dd\d\d", "DATE", ID.sub("ID", line))


class Server:
    def __init__(self, rig):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.process = rig.spawn("serve", "--port", self.port, stdout=subprocess.DEVNULL)

    def invoke(self, token, name, arguments):
        eventually(self.listens)
        return Client(url=f"http://127.0.0.1:{self.port}", token=token).invoke(name, **arguments)

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


def test_a_lesson_reaches_pp_through_a_ko_a_kill_and_a_second_version(rig, librarian, monkeypatch):
    monkeypatch.chdir(rig.workspace)
    for name, lease in re.findall(r"```toml\n# (\S+)\n(.*?)```", PAGE, re.S):
        Path(name).write_text(lease)
    real, token, server = {}, None, Server(rig)
    try:
        for written, *expected in steps():
            line, said = ID.sub(lambda found: real.get(found[0], found[0]), written), ""
            if line.startswith("$ kill -9"):
                server.kill()
            elif line.startswith("$ librarian serve"):
                server = Server(rig)
            elif line.startswith("agent> "):
                _, name, arguments = line.split(" ", 2)
                reply = server.invoke(token, name, json.loads(arguments))
                assert reply.ok, reply
                said = reply.result["reply"]
            else:
                ran = librarian(*shlex.split(line)[2:])
                assert ran.status == 0, (line, ran.err)
                said = ran.out
                token = next(iter(re.findall(r"flt_[\w-]+", said)), token)
            lines = {shape(one): one for one in said.splitlines()}
            for wanted in expected:
                assert shape(wanted) in lines, (line, said)
                real.update(zip(ID.findall(wanted), ID.findall(lines[shape(wanted)]), strict=True))
    finally:
        server.kill()

    claim = librarian("review", "show", "sa1", "--json").json
    human = [(a["stage"], a["version"]) for a in claim["assessments"] if a["track"] == "iv"]
    assert human == [("OO", 1), ("NN", 1), ("OO", 2), ("PP", 2)]
    assert "Try hashes." in said
    assert "its hash" in rig.grant(name="photos").invoke("forge.lesson").result["lesson"]
    assert librarian("journal", "verify").status == 0
