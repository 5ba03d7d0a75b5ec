import os
import shutil
import threading

import pytest
from color_images import make_pixel_encoder, write_color_images
from playwright.sync_api import expect, sync_playwright

import fewshot_unsup as fu
from fewshot_unsup.ui.server import LabelingServer, bind_socket
from fewshot_unsup.ui.session import LabelingSession

expect.set_options(timeout=30_000)


@pytest.fixture
def pool(tmp_path):
    write_color_images(tmp_path / "images", 300)
    return fu.Pool.learn(tmp_path / "images", encoder=make_pixel_encoder())


@pytest.fixture
def label_path(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture
def session(pool, label_path):
    return LabelingSession(pool, label_path, "images")


@pytest.fixture
def server_url(session):
    server = LabelingServer(session, bind_socket())
    thread = threading.Thread(target=server.serve_forever)
    thread.start()
    yield server.url
    server.request_shutdown()
    thread.join()


# Not for the whole session: Playwright's event loop would break the tests that run notebooks.
@pytest.fixture(scope="module")
def browser():
    executable = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not executable:
        pytest.skip("needs Chromium: put `chromium` on PATH, or set CHROMIUM to its executable")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_tab(browser):
    """A function that opens a URL. The test fails if a tab throws an exception or requests another host."""
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    problems = []
    context.on("weberror", lambda error: problems.append(error.error))
    local_prefixes = ("http://127.0.0.1:", "data:", "blob:")
    context.on("request", lambda request: request.url.startswith(local_prefixes) or problems.append(request.url))

    def open_url(url):
        tab = context.new_page()
        tab.goto(url)
        return tab

    yield open_url
    context.close()
    assert not problems
