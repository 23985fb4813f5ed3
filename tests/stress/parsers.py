"""Each parser of ours: how to call it, what it starts from, and how it may refuse."""

import io
import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

from fractal_librarian.archive import records
from fractal_librarian.archive.media import dates, read_media
from fractal_librarian.archive.plan import path_dates
from fractal_librarian.base import quantities
from fractal_librarian.base.errors import InputError
from fractal_librarian.base.toml import parse_toml, validate
from fractal_librarian.broker import requests
from fractal_librarian.broker.replies import CallError
from fractal_librarian.evals import figures
from fractal_librarian.evals.reason import tasks
from fractal_librarian.evals.review.labels import parse_vvn
from fractal_librarian.evals.trace.classify import DEFAULT_TABLE, classify
from fractal_librarian.evals.trace.events import Action
from fractal_librarian.evals.trace.formats import parse_all
from fractal_librarian.lab.scenarios import scenario
from fractal_librarian.lease.file import override
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.hook import tools
from fractal_librarian.upstreams.configuration import read_configuration
from fractal_librarian.upstreams.openapi.operations import ApiService, parse_operations
from tests.stress import samples
from tests.stress.samples import texts

ROOT = Path(__file__).parents[2]
LEASE = Lease.model_validate({"name": "a", "goal": "b", "allow": ["*"], "budget": {"calls": 9}})


@dataclass(frozen=True)
class Parser:
    read: Callable[[bytes], object]
    samples: tuple[bytes, ...]
    refusals: tuple[type[Exception], ...] = ()


def of_text(read):
    return lambda data: read(data.decode(errors="ignore"))


def files(pattern):
    return tuple(path.read_bytes() for path in sorted(ROOT.glob(pattern)))


def configuration(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        return read_configuration(Path(file.name))


def openapi(data):
    document = None
    with suppress(ValueError, RecursionError):
        document = json.loads(data)
    match document:
        case {"paths": dict()}:
            parse_operations(ApiService(document, "http://pets.test", "http://pets.test/", {}, {}))


def transcript(text):
    return [classify(found.actions) for found in parse_all(text, "a transcript")]


def envelope(data):
    requests.unparsed_body(data)
    for read in (requests.parse_discover, requests.parse_inspect, requests.parse_invoke):
        with suppress(CallError):
            read(data)


_PROSE = texts(
    "Copied 1,204 of 1.5k files (12.5 %), 3 GB in 2 h 5 min, for $4.20, on 2020-11-17 at 07:12.",
    "About twenty-one to 30 photos, v1.2.3, 1e6 bytes, 3/4 of /a/b.jpg; see r41. Don't use `rm`.",
)

PARSERS = {
    "media": Parser(lambda data: read_media(io.BytesIO(data), UTC), samples.MEDIA),
    "dates": Parser(
        of_text(lambda text: (dates.parse_date(text), path_dates.date_in_name(text))),
        texts("2012-09-10T8:52 pm+02:00", "Mon, 10 Sep 2012 20:52 GMT", "IMG_20120910_205200.jpg"),
    ),
    "manifest": Parser(
        lambda data: records.decode(records.ManifestRecord, data),
        files("tests/stress/manifest.jsonl"),
        (ValueError,),
    ),
    "durations": Parser(
        of_text(quantities.parse_duration), texts("1h and 30.5 minutes", "P1DT2H"), (ValueError,)
    ),
    "sizes": Parser(of_text(quantities.parse_size), texts("1,500 MiB", ".5 TB"), (ValueError,)),
    "overrides": Parser(
        of_text(lambda text: override(LEASE, [text], ROOT)),
        texts("budget.calls+=5", 'bind."fs.*".path=read', 'sources+=["~/a"]', "expires_in=2d"),
        (InputError,),
    ),
    "leases": Parser(
        of_text(lambda text: validate(Lease, parse_toml(text, "a lease"), "a lease", text)),
        files("examples/leases/*.toml"),
        (InputError,),
    ),
    "scenarios": Parser(
        of_text(lambda text: scenario.parse(text, "a scenario")),
        files("fractal_librarian/lab/scenarios/files/*.toml"),
        (InputError,),
    ),
    "tables": Parser(
        of_text(lambda text: DEFAULT_TABLE.extended(text, "tools.toml")),
        texts('[tools]\nmutate = ["billing_*"]\n[commands]\ncheck = ["dbt test|compile"]'),
        (InputError,),
    ),
    "configuration": Parser(configuration, samples.CONFIGURATIONS, (InputError,)),
    "openapi": Parser(openapi, (samples.OPENAPI,)),
    "transcripts": Parser(of_text(transcript), samples.TRANSCRIPTS, (InputError,)),
    "shell": Parser(
        of_text(lambda text: classify([Action("bash", {"command": text})])),
        texts(*samples.COMMANDS),
    ),
    "figures": Parser(of_text(lambda text: figures.unsupported(text, [text[::2]])), _PROSE),
    "tasks": Parser(of_text(tasks.read), _PROSE),
    "labels": Parser(of_text(parse_vvn), texts("iv_Ada_OOv1r0p0_2026m03d27"), (InputError,)),
    "hook": Parser(
        lambda data: tools.interpret(tools.read_payload(data), Lease(name="n", goal="g", allow=())),
        samples.PAYLOADS,
        (tools.MalformedPayloadError,),
    ),
    "envelopes": Parser(
        envelope,
        (
            samples.lines({"name": "files.read", "arguments": '{"path": "/a"}'}),
            samples.lines({"name": "files.list", "arguments": {"path": ["/a"]}}),
            samples.lines({"query": "when was this taken", "limit": "5"}),
        ),
    ),
}
