"""Real Chromium on a real server.

`page` is logged in as the operator and `mentor_page` as a mentor; both take paths, as in
`page.goto("/inbox")`. A test fails if a script throws, opens a dialog or breaks the content policy.
`log_in(role)` gives a client without a browser, whose `submit(path, **fields)` posts a form.
"""

import os
import re
import shutil
from contextlib import ExitStack

import httpx2
import pytest
from playwright.sync_api import sync_playwright

from fractal_librarian.journal import Role
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.console.sessions import login_link


# Playwright holds an event loop while it is open, which would break other modules' asyncio.run.
@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        (pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip)("needs Chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program)
        yield launched
        launched.close()


@pytest.fixture
def new_page(browser, url):
    contexts, faults = [], []

    def watch(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def make(**options):
        contexts.append(browser.new_context(base_url=url, **options))
        page = contexts[-1].new_page()
        page.on("console", watch)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        return page

    yield make
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(new_page, rig, url):
    page = new_page()
    page.goto(login_link(rig.home, url))
    return page


@pytest.fixture
def mentor_page(new_page, rig):
    page = new_page()
    page.goto("/login")
    page.get_by_label("token").fill(
        operator_actions.issue_token(rig.journal, Role.MENTOR, None, "mentor")
    )
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("button", name="Log out").wait_for()
    return page


class Visitor(httpx2.Client):
    def form_key(self):
        return re.search(r'name="form_key" value="([^"]+)"', self.get("/").text)[1]

    def submit(self, path, /, **fields):
        return self.post(path, data={"form_key": self.form_key(), **fields})

    def submit_from(self, page, path, /, **fields):
        """Post as a browser on `page` does, and return the page that comes next."""
        data, headers = (
            {"form_key": self.form_key(), **fields},
            {"Referer": str(self.base_url.join(page))},
        )
        return self.post(path, data=data, headers=headers, follow_redirects=True)


@pytest.fixture
def log_in(rig, url):
    with ExitStack() as stack:

        def make(role=None):
            visitor = stack.enter_context(Visitor(base_url=url, trust_env=False))
            if role:
                visitor.token = operator_actions.issue_token(rig.journal, Role(role), None, role)
                visitor.post("/login", data={"token": visitor.token})
            return visitor

        yield make
