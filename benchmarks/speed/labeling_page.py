"""The labeling page in Chromium, served by a real `fewshot-unsup label` process. Run it on a quiet machine."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from torch import nn

import fewshot_unsup as fu
from benchmarks.records import record_table
from fewshot_unsup.datasets.locations import resolve_data_root

DOMAINS = resolve_data_root(None) / "domains"
SHORTCUTS = "1234567890qwertyuiopasdfghjklzxcvbnm"
UNCACHED_FILE_COUNT = 200_000

# Both run in the page, so that Playwright's own latency is not counted.
TIME_UNTIL_SELECTOR = """selector => {
    const root = document.getElementById("page").shadowRoot;
    window.elapsed = new Promise(resolve => addEventListener("keydown", event => {
        const poll = () => {
            if (root.querySelector(selector)) resolve(performance.now() - event.timeStamp);
            else requestAnimationFrame(poll);
        };
        poll();
    }, {once: true, capture: true}));
}"""
SCROLL_GRID = """async (grid, [frameCount, step]) => {
    const times = [];
    for (let frame = 0; frame < frameCount; frame++) {
        grid.scrollTop += step;
        times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(1).map((time, index) => time - times[index]);
}"""


def report_rows(*rows):
    record_table("labeling_page", ["Measure", "Result"], [list(row) for row in rows])


def format_milliseconds(values):
    return f"median {np.median(values):.0f} ms, 95th percentile {np.percentile(values, 95):.0f} ms, of {len(values)}"


@contextmanager
def open_page(directory, label_path, *options):
    """Yield a tab that shows its first images, and the seconds since the command was started."""
    command = [
        sys.executable,
        "-m",
        "fewshot_unsup",
        "label",
        directory,
        "--labels",
        label_path,
        "--no-browser",
        *options,
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1440, "height": 900})
        tab.set_default_timeout(600_000)
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                tab.goto(re.search(r"http\S+", process.stdout.readline())[0])
                tab.locator("#tile-0 img").wait_for()
                yield tab, time.perf_counter() - start
            finally:
                process.terminate()


def wait_for_model(tab):
    expect(tab.get_by_text("ready of")).to_have_count(0, timeout=3_600_000)
    tab.wait_for_timeout(1500)
    tab.get_by_text("Model is up to date").wait_for()


def get_true_class(tile):
    return tile.locator("img").get_attribute("alt").partition("/")[0]


class ScriptedUser:
    """Knows each image's class from its directory. Every key press or click is an action, and so is typing a name."""

    def __init__(self, tab):
        self.tab = tab
        self.class_names = []
        self.action_count = 0

    def press_key(self, key):
        self.action_count += 1
        self.tab.keyboard.press(key)

    def label_selection(self, class_name):
        if class_name in self.class_names:
            self.press_key(SHORTCUTS[self.class_names.index(class_name)])
            return
        self.class_names.append(class_name)
        self.press_key("/")
        self.action_count += 1
        self.tab.keyboard.type(class_name)
        self.press_key("Enter")

    def label_picks(self, count):
        for index in range(count):
            self.label_selection(get_true_class(self.tab.locator(f"#tile-{index}[aria-selected=true]")))
            self.tab.locator(f"#tile-{index}.labeled").wait_for()

    def review_screen(self):
        """Correct the wrong predictions on the screen, confirm the rest, and return how many were wrong."""
        self.tab.wait_for_timeout(700)
        predicted = self.tab.get_by_label("Predicted class").input_value()
        visible_count = int(re.search(r"\d+", self.tab.locator(".action-bar .primary").text_content())[0])
        first_index = int(self.tab.locator(".tile[aria-selected=true]").get_attribute("id").removeprefix("tile-"))
        wrong_tiles = {}
        for index in range(first_index, first_index + visible_count):
            tile = self.tab.locator(f"#tile-{index}")
            if (class_name := get_true_class(tile)) != predicted:
                wrong_tiles.setdefault(class_name, []).append(tile)
        for class_name, tiles in wrong_tiles.items():
            for position, tile in enumerate(tiles):
                self.action_count += 1
                tile.locator("img").click(modifiers=["Control"] if position else [])
            self.label_selection(class_name)
        self.press_key("Enter")
        return visible_count, sum(map(len, wrong_tiles.values()))


def count_actions(directory):
    label_path = directory / "labels.csv"
    with open_page(DOMAINS / "eurosat", label_path) as (tab, _):
        expect(tab.get_by_text("ready of")).to_have_count(0, timeout=3_600_000)
        user = ScriptedUser(tab)
        user.label_picks(40)
        naming_count = 2 * len(user.class_names)
        picking = f"{(user.action_count - naming_count) / 40:.2f}, and {naming_count} in all to name the classes"
        wait_for_model(tab)
        user.action_count = labeled_count = wrong_count = 0
        user.press_key(".")
        # An equal share of each class, so that the easiest classes do not make up the total.
        while labeled_count < 1000:
            for _ in range(2):
                screen_count, screen_wrong_count = user.review_screen()
                labeled_count += screen_count
                wrong_count += screen_wrong_count
            user.press_key("]")
        tab.get_by_text(f"{40 + labeled_count:,} labels in").wait_for()
    assert all(Path(image).parent.name == label for image, label in fu.read_labels(label_path).items())
    review = f"{user.action_count} for {labeled_count:,} tiles, of which {wrong_count} needed correcting"
    report_rows(("Actions for each of the first 40 EuroSAT labels", picking), ("Actions in the Review view", review))


def time_keypresses(user, label_count):
    """Label one round, then return the milliseconds to each further label, and to each next round."""
    tab = user.tab
    user.label_picks(12)
    keypress_times = []
    round_times = []
    for index in range(12, 12 + label_count):
        class_name = get_true_class(tab.locator(f"#tile-{index}[aria-selected=true]"))
        is_last = tab.locator(f"#tile-{index + 1}").count() == 0
        tab.wait_for_timeout(400)  # A fast person's pace, at which the model retrains all the time.
        tab.evaluate(TIME_UNTIL_SELECTOR, f"#tile-{index + 1} img" if is_last else f"#tile-{index}.labeled")
        is_known = class_name in user.class_names
        user.press_key(SHORTCUTS[user.class_names.index(class_name) if is_known else 0])
        (round_times if is_last else keypress_times).append(tab.evaluate("window.elapsed"))
    return keypress_times, round_times


def time_responses(directory):
    paths = [path for name in ("eurosat", "oracle-bones", "gtsrb") for path in sorted(DOMAINS.glob(f"{name}/*/*"))]
    for index, path in enumerate(paths[:10_000]):
        destination = directory / "images" / f"{path.parents[1].name} {path.parent.name}" / f"{index}{path.suffix}"
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, destination)
    page_arguments = directory / "images", directory / "labels.csv"
    with open_page(*page_arguments) as (tab, _):
        expect(tab.get_by_text("ready of")).to_have_count(0, timeout=3_600_000)
    with open_page(*page_arguments) as (tab, opening_seconds):
        keypress_times, round_times = time_keypresses(ScriptedUser(tab), 120)
    report_rows(
        ("10,000 cached images: from the command to the first round", f"{opening_seconds:.1f} s"),
        ("From a key to its label, on disk and on the screen", format_milliseconds(keypress_times)),
        ("From a round's last key to the next round", format_milliseconds(round_times)),
    )


def time_uncached_start(directory):
    sources = [(path, path.read_bytes()) for path in sorted(DOMAINS.glob("eurosat/*/*"))]
    for name in {path.parent.name for path, _ in sources}:
        (directory / "images" / name).mkdir(parents=True)
    for index, (path, data) in enumerate(islice(cycle(sources), UNCACHED_FILE_COUNT)):
        # Decoders ignore trailing bytes. They give each file its own content hash, so that it has to be embedded.
        (directory / "images" / path.parent.name / f"{index}{path.suffix}").write_bytes(data + str(index).encode())
    with open_page(directory / "images", directory / "labels.csv", "--cache", directory / "cache") as (tab, seconds):
        keypress_times, round_times = time_keypresses(ScriptedUser(tab), 72)
        expect(tab.get_by_text("ready of")).to_be_visible()  # The embedding has run all along.
    report_rows(
        (f"{UNCACHED_FILE_COUNT:,} images, none cached: from the command to the first round", f"{seconds:.1f} s"),
        ("While they are embedded: from a key to its label", format_milliseconds(keypress_times)),
        ("While they are embedded: from a round's last key to the next round", format_milliseconds(round_times)),
    )


def time_scrolling(directory):
    rng = np.random.default_rng(0)
    (directory / "images").mkdir()
    for index in range(100_000):
        color = np.array([180, 0, 0] if index % 20 else [0, 0, 180]) + rng.integers(0, 75, (8, 8, 3))
        Image.fromarray(color.astype(np.uint8)).resize((64, 64)).save(directory / f"images/{index}.jpg")
    rows = [f"images/{index}.jpg,{'common' if index % 20 else 'rare'}\n" for index in range(0, 200, 5)]
    (directory / "labels.csv").write_text("image,label\n" + "".join(rows))
    # Scrolling does not depend on the encoder, and raw pixels save two hours of embedding.
    fu.MetaLearner(fu.ProtoNet(nn.Sequential(fu.nn.Resize(4), nn.Flatten()))).save(directory / "pixels.fsu")
    options = "--encoder", directory / "pixels.fsu", "--cache", directory / "cache"
    with open_page(directory / "images", directory / "labels.csv", *options) as (tab, _):
        wait_for_model(tab)
        tab.keyboard.press(".")
        tab.locator("#tile-50 img").wait_for()
        devtools = tab.context.new_cdp_session(tab)
        frame_times = []
        heap_sizes = []
        for _ in range(4):
            frame_times += tab.locator(".grid").evaluate(SCROLL_GRID, [1500, 40])
            devtools.send("HeapProfiler.collectGarbage")
            heap_sizes.append(f"{devtools.send('Runtime.getHeapUsage')['usedSize'] / 2**20:.0f}")
        tile_count = tab.locator(".tile").count()
    report_rows(
        ("100,000 images: frame time, scrolling at 40 pixels a frame", format_milliseconds(frame_times)),
        (
            "JavaScript heap after each quarter of that",
            f"{', '.join(heap_sizes)} MB, with {tile_count} tiles in the DOM",
        ),
    )


if __name__ == "__main__":
    PARTS = {
        "actions": count_actions,
        "responses": time_responses,
        "uncached": time_uncached_start,
        "scrolling": time_scrolling,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    for part_name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as temporary_directory:
            PARTS[part_name](Path(temporary_directory))
