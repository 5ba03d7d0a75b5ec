"""Operates the labelling page as a user does."""

from color_images import get_color
from playwright.sync_api import expect


def get_tile_name(tab, index):
    return tab.locator(f"#tile-{index} img").get_attribute("alt").rpartition("/")[2]


def get_caption(tab, index):
    return tab.locator(f"#tile-{index} .caption")


def list_tile_names(tab):
    return tab.locator(".tile img").evaluate_all("images => images.map(image => image.alt.split('/').at(-1))")


def label_by_name(tab, class_name):
    tab.keyboard.press("/")
    tab.keyboard.type(class_name)
    tab.keyboard.press("Enter")


def label_tiles(tab, indices):
    """Give each tile its true class, as the cursor advances to it, and return the labels by file name."""
    labels = {}
    for index in indices:
        expect(tab.locator(f"#tile-{index}")).to_have_attribute("aria-selected", "true")
        name = get_tile_name(tab, index)
        labels[name] = get_color(name)
        label_by_name(tab, labels[name])
        expect(get_caption(tab, index)).to_have_text(labels[name])
    return labels
