"""Screenshots of the labeling page on EuroSAT, labeled from the data set's own classes."""

import tempfile
from pathlib import Path

from benchmarks.speed.labeling_page import DOMAINS, ScriptedUser, open_page, wait_for_model

IMAGES = Path(__file__).parents[2] / "docs/images"

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        open_page(DOMAINS / "eurosat", Path(directory, "labels.csv")) as (tab, _),
    ):
        tab.set_viewport_size({"width": 1366, "height": 740})
        tab.reload()
        ScriptedUser(tab).label_picks(38)
        wait_for_model(tab)
        tab.wait_for_timeout(1000)
        tab.screenshot(path=IMAGES / "page-label.jpg", quality=85)
        tab.get_by_label("Switch theme").click()
        tab.keyboard.press(".")
        tab.get_by_label("Predicted class").select_option("River")
        tab.get_by_role("button", name="Confirm 40 images").wait_for()
        tab.screenshot(path=IMAGES / "page-review.jpg", quality=85)
