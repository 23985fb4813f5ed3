"""A rig with a configuration of upstream servers."""

import json
import sys
from pathlib import Path

from fractal_librarian.service.settings import UpstreamSettings
from fractal_librarian.service.upstreams import mounted

KEY = "sk-very-secret-0451"
TEXT = {"*": {"*": "text"}}
NAMES = ("echo", "die", "hang", "announce", "picture", "count", "fail", "tell")


def tool(name, description="Does a thing.", **more):
    schema = {"type": "object", "properties": {"word": {"type": "string"}}}
    return {"name": name, "description": description, "inputSchema": schema, **more}


class Stage:
    def __init__(self, rig):
        self.rig = rig
        self.file = rig.folder("config") / "mcp.json"
        self.listing, self.log = (rig.folder("server") / name for name in ("tools.json", "log"))
        self.log.touch()
        script = Path(__file__).with_name("scripted_server.py")
        words = ["-S", *map(str, (script, self.listing, self.log))]
        self.entry = {"command": sys.executable, "args": words, "env": {"KEY": KEY}}
        self.lists(*map(tool, NAMES))
        self.configure(s=self.entry)

    def lists(self, *tools):
        self.listing.write_text(json.dumps(tools))

    def configure(self, **servers):
        self.file.write_text(json.dumps({"mcpServers": servers}))

    def serving(self, **settings):
        return mounted(self.rig.broker, UpstreamSettings(**settings), self.file)

    def agent(self, **terms):
        return self.rig.grant(**{"bind": TEXT, **terms})

    def offers(self, name):
        return self.rig.broker.catalogue.get(name) is not None

    def events(self, kind):
        return [line for line in self.log.read_text().splitlines() if line.split()[0] == kind]

    def children(self):
        """The processes that run this stage's server, launchers included."""
        return [p for p in Path("/proc").glob("[0-9]*") if bytes(self.log) in _command_line(p)]


def _command_line(process):
    try:
        return (process / "cmdline").read_bytes()
    except OSError:
        return b""
