"""The console behind a real TLS proxy, and while a real drive is unmounted."""

import os
import re
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import httpx2
import pytest

from fractal_librarian.service.console.sessions import login_link
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background

NAME = "librarian.test"


@contextmanager
def tls_proxy(certificate, key, port):
    """Decrypt and pass on, with no header added. Yield the proxy's port."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as outer,
                socket.create_connection(("127.0.0.1", port)) as inner,
            ):
                other = {outer: inner, inner: outer}
                while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_behind_a_tls_proxy_the_cookie_is_secure_and_forms_work(rig):
    certificate, key, agent = rig.root / "cert.pem", rig.root / "key.pem", rig.grant()
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    trust = ssl.create_default_context(cafile=certificate)
    with (
        in_background(make_app(rig.broker, [NAME])) as url,
        tls_proxy(certificate, key, httpx2.URL(url).port) as port,
        httpx2.Client(
            base_url=f"https://127.0.0.1:{port}",
            verify=trust,
            trust_env=False,
            headers={"Host": NAME},
        ) as browser,
    ):
        login = browser.get(login_link(rig.home, f"https://127.0.0.1:{port}"))
        assert "; secure" in login.headers["set-cookie"].lower()
        here = f"/missions/{agent.mission}"
        form = {"form_key": re.search(r'form_key" value="([^"]+)', browser.get(here).text)[1]}
        browser.headers.update({"Origin": f"https://{NAME}", "Referer": f"https://{NAME}{here}"})
        for time, expected in {"soon": 'role="alert"', "1d": "is extended"}.items():
            sent = browser.post(f"{here}/extend", data=form | {"time": time})
            assert sent.headers["location"] == here
            assert expected in browser.get(here).text
        assert browser.get(here, headers={"Host": "other.test"}).status_code == 403


UNMOUNT = """
import subprocess, sys, time
from pathlib import Path
import httpx2
from fractal_librarian import Call
from fractal_librarian.service.console.sessions import login_link
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background
from tests.archive.drives import fill, jpeg
from tests.rig import Rig, eventually

rig = Rig(Path(sys.argv[1]))
drive, checkpoint, pulled = rig.folder("drive"), Call.checkpoint, []

def run(*words):
    subprocess.run(words, check=True)

def pull_once(call, phase, done=0, total=None):
    if phase == "copying" and done >= 5 and not pulled:
        run("umount", "--lazy", rig.destination)
        pulled.append(done)
        time.sleep(0.05)  # Checkpoints that follow each other closely are skipped.
    checkpoint(call, phase, done, total)

run("mount", "-t", "tmpfs", "tmpfs", drive)
run("mount", "--bind", drive, rig.destination)
photos = {f"{n}.jpg": jpeg(salt=n) for n in range(20)}
fill(rig.source, photos)
agent = rig.grant()
agent.invoke("archive.classify", source=rig.source, destination=rig.destination)
Call.checkpoint = pull_once
with in_background(make_app(rig.broker)) as url:
    browser = httpx2.Client(base_url=url, trust_env=False)
    browser.get(login_link(rig.home, url))
    agent.start("archive.copy", destination=rig.destination)
    eventually(lambda: f"{rig.destination} is missing" in browser.get("/").text)
    assert pulled[0] < len(photos) and not list(rig.destination.iterdir())
    run("mount", "--bind", drive, rig.destination)
    eventually(lambda: "Nothing needs you" in browser.get("/").text)
    eventually(lambda: len(list(drive.glob("2020/*/*.jpg"))) == len(photos))
    assert {path.read_bytes() for path in drive.glob("2020/*/*.jpg")} == set(photos.values())
"""


def test_a_drive_unmounted_in_mid_copy_needs_a_person_until_it_is_back(tmp_path):
    wrapper = ["unshare", "--map-root-user", "--mount"]
    trial = [*wrapper, "mount", "-t", "tmpfs", "tmpfs", tmp_path]
    if not shutil.which("unshare") or subprocess.run(trial, check=False).returncode:
        pytest.skip("a private tmpfs cannot be mounted here")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*wrapper, sys.executable, "-c", UNMOUNT, tmp_path.resolve()]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
