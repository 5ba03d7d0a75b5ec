"""The page in Chromium, served from this process."""

import csv
from pathlib import Path

import pytest
from color_images import COLORS, get_color, read_label_rows, write_color_images
from page_driver import get_caption, get_tile_name, label_by_name, label_tiles, list_tile_names
from PIL import Image, ImageOps
from playwright.sync_api import expect

import fewshot_unsup as fu


@pytest.fixture
def tab(open_tab, server_url):
    tab = open_tab(server_url)
    expect(tab.locator(".tile img")).to_have_count(12)
    return tab


@pytest.fixture
def labels(tab):
    """Nine labels, and a model that is trained on them."""
    labels = label_tiles(tab, range(9))
    expect(tab.get_by_text("Model is up to date")).to_be_visible()
    return labels


def list_class_names(tab):
    return tab.locator(".class-row .name").all_text_contents()


def test_digit_key_labels_selection_and_advances_cursor(tab, label_path):
    tab.keyboard.type("oak\n")  # The first class needs no "/".
    expect(get_caption(tab, 0)).to_have_text("oak")
    tab.keyboard.press("1")
    tab.keyboard.press("-")
    expect(get_caption(tab, 2)).to_have_text("Skipped")
    names = list_tile_names(tab)
    assert read_label_rows(label_path) == {names[0]: "oak", names[1]: "oak", names[2]: ""}


def test_range_selection_undo_and_redo_reach_the_file(tab, label_path):
    tab.locator("#tile-2").click()
    tab.locator("#tile-5").click(modifiers=["Shift"])
    tab.locator("#tile-3").click(modifiers=["Control"])
    label_by_name(tab, "oak")
    expect(tab.locator(".tile.labeled")).to_have_count(3)
    expected = {get_tile_name(tab, index): "oak" for index in (2, 4, 5)}
    assert read_label_rows(label_path) == expected
    tab.keyboard.press("Control+z")
    expect(tab.locator(".tile.labeled")).to_have_count(0)
    assert read_label_rows(label_path) == {}
    tab.keyboard.press("Control+Shift+z")
    expect(tab.locator(".tile.labeled")).to_have_count(3)
    assert read_label_rows(label_path) == expected


def test_finished_round_appends_new_images_and_keeps_earlier_ones(tab):
    first_round = list_tile_names(tab)
    tab.keyboard.press("Control+a")
    label_by_name(tab, "oak")
    expect(tab.locator(".tile img")).to_have_count(24)
    assert list_tile_names(tab)[:12] == first_round
    assert len(set(list_tile_names(tab))) == 24


def test_label_is_not_shown_before_the_write_is_acknowledged(tab):
    held_routes = []
    tab.route(
        "**/api",
        lambda route: held_routes.append(route) if "set_labels" in route.request.post_data else route.continue_(),
    )
    label_by_name(tab, "oak")
    expect(get_caption(tab, 0)).to_have_text("Saving…")
    tab.keyboard.press("1")  # A new class has its key at once.
    expect(get_caption(tab, 1)).to_have_text("Saving…")
    tab.wait_for_timeout(300)
    expect(tab.locator(".tile.labeled")).to_have_count(0)
    held_routes[0].continue_()
    expect(get_caption(tab, 0)).to_have_text("oak")


def test_suggestions_are_stored_only_when_confirmed(tab, labels, label_path):
    expect(get_caption(tab, 9)).to_contain_text("?")
    assert read_label_rows(label_path) == labels
    suggestion = get_caption(tab, 9).locator(".name").text_content().removesuffix("?")
    tab.keyboard.press("Enter")
    expect(get_caption(tab, 9)).to_have_text(suggestion)
    assert read_label_rows(label_path) == labels | {get_tile_name(tab, 9): suggestion}


def test_review_confirms_only_the_visible_screen_and_keeps_corrections(tab, labels, label_path):
    tab.get_by_role("button", name="Review").click()
    confirm_button = tab.get_by_role("button", name="Confirm 40 images")
    expect(confirm_button).to_be_visible()
    names = list_tile_names(tab)
    tab.locator("#tile-3").click()
    label_by_name(tab, "debris")
    expect(tab.get_by_text("Use the newer model")).to_be_visible()
    assert list_tile_names(tab)[:40] == names[:40]
    tab.keyboard.press("Enter")
    expect(tab.get_by_text("49 labels in")).to_be_visible()
    assert read_label_rows(label_path) == labels | dict.fromkeys(names[:40], "blue") | {names[3]: "debris"}
    expect(tab.locator("#tile-40")).to_be_in_viewport()


def test_likely_mistake_is_listed_and_can_be_corrected(open_tab, server_url, pool, label_path):
    rows = {path.name: get_color(path) for path in pool.paths[::12]} | {"red_3.png": "blue"}
    label_path.write_text("image,label\n" + "".join(f"images/{name},{label}\n" for name, label in rows.items()))
    tab = open_tab(server_url)
    tab.get_by_role("button", name="Your labels").click()
    tab.get_by_text("Check 1 that may be wrong").click()
    expect(tab.locator(".tile img")).to_have_attribute("alt", "images/red_3.png")
    tab.get_by_text("red?").click()
    expect(get_caption(tab, 0)).to_have_text("red")
    assert read_label_rows(label_path)["red_3.png"] == "red"


@pytest.mark.parametrize(("new_name", "button"), [("crimson", "Rename"), ("blue", "Merge"), (None, "Delete class")])
def test_class_can_be_renamed_merged_or_deleted_and_restored(tab, labels, label_path, new_name, button):
    class_names = list_class_names(tab)
    tab.get_by_label("Rename, merge or delete red").click()
    tab.get_by_label("Class name").fill(new_name or "red")
    tab.get_by_role("dialog").get_by_role("button", name=button).click()
    expect(tab.get_by_label("Label as red")).to_have_count(0)
    replaced = {name: new_name if label == "red" else label for name, label in labels.items()}
    assert read_label_rows(label_path) == {name: label for name, label in replaced.items() if label}
    if button == "Rename":
        expect(tab.locator(".class-row .name")).to_have_text([name.replace("red", new_name) for name in class_names])
    tab.get_by_label("Undo").click()
    expect(tab.locator(".class-row .name")).to_have_text(class_names)
    assert read_label_rows(label_path) == labels


def test_one_of_100_classes_is_found_by_typing(open_tab, server_url, pool, label_path):
    label_path.write_text("image,label\n" + "".join(f"{pool.paths[index]},taxon {index}\n" for index in range(100)))
    tab = open_tab(server_url)
    expect(tab.locator(".class-row")).to_have_count(100)
    get_tile_name(tab, 0)
    label_by_name(tab, "on 87")
    expect(get_caption(tab, 0)).to_have_text("taxon 87")
    tab.keyboard.press("q")
    expect(get_caption(tab, 1)).to_have_text("taxon 10")


def test_reload_keeps_labels_and_shortcuts(tab, labels):
    class_names = list_class_names(tab)
    tab.reload()
    expect(tab.get_by_text("9 labels in labels.csv")).to_be_visible()
    expect(tab.locator(".tile img")).to_have_count(12)
    assert list_class_names(tab) == class_names
    assert not labels.keys() & set(list_tile_names(tab))


def test_two_tabs_share_labels_and_undo_spares_the_other_tab(tab, open_tab, server_url, label_path):
    other_tab = open_tab(server_url)
    names = [get_tile_name(other_tab, index) for index in range(2)]
    tab.locator("#tile-1").click(modifiers=["Shift"])
    label_by_name(tab, "oak")
    expect(get_caption(other_tab, 1)).to_have_text("oak")
    label_by_name(other_tab, "elm")
    expect(get_caption(tab, 0)).to_have_text("elm")
    tab.keyboard.press("Control+z")
    expect(other_tab.locator(".tile.labeled")).to_have_count(1)
    assert read_label_rows(label_path) == {names[0]: "elm"}


def test_labels_overwritten_by_a_stale_spreadsheet_can_be_restored(tab, label_path):
    labels = label_tiles(tab, range(1))
    stale_text = label_path.read_text("utf-8")
    [(first_name, first_label)] = labels.items()
    labels |= label_tiles(tab, range(1, 3))
    label_path.write_text(
        stale_text.replace(f",{first_label}", ",edited").replace(f'"{first_label}"', '"edited"'), "utf-8"
    )
    expect(get_caption(tab, 0)).to_have_text("edited")
    tab.get_by_role("button", name="Restore").click()
    expect(tab.locator(".tile.labeled")).to_have_count(3)
    assert read_label_rows(label_path) == labels | {first_name: "edited"}


def test_invalid_class_name_is_reported_and_not_written(tab, label_path):
    labels = label_tiles(tab, range(1))
    label_by_name(tab, "#NAME?")
    expect(tab.get_by_role("alert")).to_contain_text("Not saved")
    expect(tab.locator("#tile-1")).to_have_attribute("aria-selected", "true")
    assert read_label_rows(label_path) == labels


def test_markup_in_class_and_file_names_stays_text(open_tab, server_url, session, pool, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    for path in pool.paths:
        path.rename(path.with_stem(markup + path.stem))
    session.set_pool(fu.Pool.learn(tmp_path / "images", encoder=pool.method))
    tab = open_tab(server_url)
    expect(tab.locator(".file-name")).to_contain_text(markup)
    label_by_name(tab, markup)
    expect(get_caption(tab, 0)).to_have_text(markup)
    expect(tab.locator("img[src=x]")).to_have_count(0)


def test_viewer_shows_file_name_and_accepts_labeling_keys(tab):
    names = list_tile_names(tab)
    label_tiles(tab, range(1))
    tab.keyboard.press("Space")
    expect(tab.get_by_role("dialog")).to_contain_text(names[1])
    tab.keyboard.press("1")
    expect(tab.get_by_role("dialog")).to_contain_text(names[2])
    tab.keyboard.press("Escape")
    expect(tab.get_by_role("dialog")).to_have_count(0)
    expect(tab.locator(".tile.labeled")).to_have_count(2)


def test_results_are_saved_beside_the_labels(tab, labels):
    tab.get_by_role("button", name="Save results").click()
    for title in ("Predictions", "Sorted images", "Model"):
        tab.get_by_label(f"Save {title}", exact=True).click()
    expect(tab.locator(".success")).to_have_count(3)
    texts = tab.locator(".success").all_text_contents()
    predictions, sorted_directory, model = (Path(text.removeprefix("Saved to ")) for text in texts)
    with predictions.open(encoding="utf-8-sig") as file:
        assert [row["label"] == get_color(row["image"]) for row in csv.DictReader(file)] == [True] * 300
    assert [get_color(path) for path in (sorted_directory / "red").glob("*.png")] == ["red"] * 100
    assert set(fu.Classifier.load(model).classes) == set(COLORS)


def test_audit_hides_suggestions_and_writes_its_own_file(tab, labels, label_path):
    tab.get_by_role("button", name="Measure").click()
    expect(tab.locator(".tile.labeled")).to_have_count(0)
    expect(tab.locator(".tile img")).to_have_count(12)
    expect(tab.locator(".suggestion")).to_have_count(0)
    audit_labels = label_tiles(tab, range(6))
    assert (read_label_rows(label_path), read_label_rows(label_path.with_name("audit.csv"))) == (labels, audit_labels)
    tab.get_by_role("button", name="Show estimates").click()
    expect(tab.get_by_role("dialog")).to_contain_text("6 of 6 correct")
    expect(tab.get_by_role("row", name="green")).to_contain_text("33.")


def test_find_lists_unlabeled_images_of_the_chosen_class(tab):
    [(name, color)] = label_tiles(tab, range(1)).items()
    tab.get_by_role("button", name="Find", exact=True).click()
    tab.get_by_label("Class to find").select_option(color)
    expect(tab.locator(f".tile img[alt^='images/{color}']")).to_have_count(12)
    assert name not in list_tile_names(tab)


def test_page_gives_stopping_advice_and_explains_a_suggestion(tab, labels):
    expect(tab.locator(".advice")).to_contain_text("Continue labelling")
    expect(get_caption(tab, 9)).to_contain_text("?")
    tab.keyboard.press("Space")
    tab.get_by_role("button", name="Why this class?").click()
    color = get_color(get_tile_name(tab, 9))
    expect(tab.locator("figcaption").first).to_have_text(f"Evidence for {color}")
    expect(tab.locator("figcaption").nth(1)).to_have_text(f"Similar: {color}")


def test_new_images_join_the_pool_and_drift_is_reported(tab, labels, session, tmp_path):
    session.grow_pool = lambda pool: pool.add_images(tmp_path / "images")
    write_color_images(tmp_path / "images/tomorrow", 60, seed=1)
    for path in (tmp_path / "images/tomorrow").iterdir():
        ImageOps.expand(ImageOps.crop(Image.open(path), 1), 1).save(path)
    tab.get_by_label("Look for new images").click()
    expect(tab.get_by_role("dialog")).to_contain_text("Added 60 images. They differ")
    expect(tab.get_by_text("360 images")).to_be_visible()
    expect(tab.get_by_text("9 labels in labels.csv")).to_be_visible()
