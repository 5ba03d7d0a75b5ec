"""The page in Chromium, from a real `fewshot-unsup label` process and from a real JupyterLab."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import nbformat
from color_images import make_pixel_encoder, read_label_rows, write_color_images
from page_driver import get_caption, get_tile_name, label_tiles
from playwright.sync_api import expect

import fewshot_unsup as fu

URL_PATTERN = re.compile(r"http://127\.0\.0\.1:[1-9]\d*/\S*token=\S+")


@contextmanager
def start_process(arguments, directory, **environment):
    """Yield a Python process and the first URL that it prints."""
    environment = os.environ | environment | {"PYTHONPATH": str(Path(fu.__file__).parents[1])}
    log_pipe = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-m", *arguments], cwd=directory, env=environment, **log_pipe) as process:
        try:
            lines = []
            for line in process.stdout:
                lines.append(line)
                if match := URL_PATTERN.search(line):
                    break
            assert match, "".join(lines)
            yield process, match[0]
        finally:
            process.terminate()


def test_killed_server_loses_no_label_and_page_shows_lost_connection(open_tab, tmp_path, label_path):
    write_color_images(tmp_path / "images")
    make_pixel_encoder().save(tmp_path / "pixels.fsu")
    arguments = ["fewshot_unsup", "label", "images", "--no-browser", "--encoder", "pixels.fsu", "--cache", "cache"]
    with start_process(arguments, tmp_path) as (process, url):
        tab = open_tab(url)
        labels = label_tiles(tab, range(5))
        process.kill()
        process.wait()
        tab.keyboard.press("1")
        expect(tab.get_by_role("alert")).to_contain_text("Connection lost")
        expect(tab.locator(".tile.labeled")).to_have_count(5)
        assert read_label_rows(label_path) == labels
    with start_process(arguments, tmp_path) as (process, url):
        expect(open_tab(url).get_by_text("5 labels in labels.csv")).to_be_visible()


def test_widget_labels_images_in_jupyterlab(open_tab, pool, tmp_path, label_path):
    pool.save(tmp_path / "pool.fsu")
    source = "import fewshot_unsup as fu\nfu.ui.LabelingWidget(fu.Pool.load('pool.fsu'), 'labels.csv')"
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)], metadata=kernel), tmp_path / "a.ipynb"
    )
    config = {
        "ServerApp": {"ip": "127.0.0.1", "port": 0, "allow_root": True, "open_browser": False},
        "LabApp": {
            "news_url": None,
            "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
            "extension_manager": "readonly",
        },
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    directories = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    with start_process(["jupyterlab", "--config=config.json"], tmp_path, **directories) as (_, url):
        tab = open_tab(url.replace("/lab?", "/lab/tree/a.ipynb?"))
        expect(tab.get_by_text("| Idle")).to_be_visible(timeout=120_000)
        tab.locator(".jp-Cell .cm-content").click()
        tab.keyboard.press("Control+Enter")
        tab.locator("#tile-0 img").click(timeout=120_000)
        labels = label_tiles(tab, range(4))
        # In the notebook's command mode, "1" would turn the cell into a heading.
        tab.keyboard.press("1")
        first_class = next(iter(labels.values()))
        expect(get_caption(tab, 4)).to_have_text(first_class)
        expect(tab.locator(".jp-CodeCell")).to_have_count(1)
        assert read_label_rows(label_path) == labels | {get_tile_name(tab, 4): first_class}
