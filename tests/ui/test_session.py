import base64
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from color_images import get_color, make_pixel_encoder, read_label_rows
from PIL import Image

import fewshot_unsup as fu
from fewshot_unsup.ui.session import LabelingSession


def call_method(session, method, **arguments):
    reply = session.handle_request({"method": method, **arguments})
    assert "error" not in reply, reply["error"]
    return reply["result"]


def decode_data_url(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def test_rendered_image_has_the_pixels_of_its_file(session, pool):
    [image] = call_method(session, "render_images", ids=[pool.hashes[7]], max_side=None)
    assert image["name"] == f"images/{pool.paths[7].name}"
    np.testing.assert_array_equal(decode_data_url(image["url"]), Image.open(pool.paths[7]))


def test_changed_or_deleted_file_is_not_shown(session, pool):
    shutil.move(pool.paths[1], pool.paths[0])
    changed, deleted = call_method(session, "render_images", ids=list(pool.hashes[:2]), max_side=64)
    assert "has changed" in changed["error"]
    assert "no longer be read" in deleted["error"]


def test_identical_files_share_one_label(session, pool, tmp_path, label_path):
    shutil.copy(pool.paths[0], tmp_path / "images/copy.png")
    session.set_pool(fu.Pool.learn(tmp_path / "images", encoder=make_pixel_encoder()))
    for label in ("oak", "elm"):
        call_method(session, "set_labels", changes={pool.hashes[0]: label})
        assert set(read_label_rows(label_path).values()) == {label}
    assert call_method(session, "get_status", labels_version=None)["labels"] == {pool.hashes[0]: "elm"}


def test_csv_that_lists_every_file_has_no_skipped_images(session, pool, label_path):
    label_path.write_text("image,label\n" + "".join(f"images/{path.name},\n" for path in pool.paths))
    session.set_pool(pool)
    items = call_method(session, "choose_images", count=5)
    assert len(items) == 5
    call_method(session, "set_labels", changes={items[0]["id"]: ""})
    assert call_method(session, "get_status", labels_version=None)["labels"] == {items[0]["id"]: ""}


def test_csv_that_listed_every_file_has_no_skipped_images_after_the_pool_grows(pool, label_path, tmp_path):
    label_path.write_text("image,label\n" + "".join(f"images/{path.name},\n" for path in pool.paths))
    session = LabelingSession(pool, label_path, "images")
    Image.new("RGB", (8, 8)).save(tmp_path / "new.png")
    session.set_pool(pool.add_images([tmp_path / "new.png"]))
    assert call_method(session, "get_status", labels_version=None)["labels"] == {}


def test_invalid_csv_is_reported_and_left_unchanged(session, pool, label_path):
    text = f"image,label\n{pool.paths[0]},oak\n{pool.paths[1]},Oak\n"
    label_path.write_text(text)
    assert "Oak" in call_method(session, "get_status", labels_version=None)["error"]
    assert "Oak" in session.handle_request({"method": "set_labels", "changes": {pool.hashes[2]: "elm"}})["error"]
    assert label_path.read_text() == text


def test_pool_keeps_growing_while_the_csv_is_invalid(pool, label_path):
    first_stage = fu.Pool.learn(pool.paths[:100], encoder=pool.method)
    session = LabelingSession(first_stage, label_path, "images", total_image_count=300)
    label_path.write_text(f"image,label\n{pool.paths[0]},oak\n{pool.paths[1]},Oak\n")
    session.follow_pools([(pool, 300)])
    label_path.write_text(f"image,label\n{pool.paths[0]},oak\n")
    status = call_method(session, "get_status", labels_version=None)
    assert (status["image_count"], status["error"], status["labels"]) == (300, None, {pool.hashes[0]: "oak"})


def test_saved_predictions_follow_the_latest_labels(session, pool, tmp_path):
    labels = {pool.hashes[index]: get_color(pool.paths[index]) for index in range(0, 300, 10)}
    call_method(session, "set_labels", changes=labels | {pool.hashes[1]: "red"})
    call_method(session, "save_result", kind="predictions")
    [path] = tmp_path.glob("predictions_*.csv")
    assert read_label_rows(path) == {path.name: get_color(path) for path in pool.paths} | {pool.paths[1].name: "red"}


def test_audit_report_distinguishes_directories_of_the_same_name(pool, label_path, tmp_path):
    for index, path in enumerate(pool.paths):
        directory = tmp_path / "sites" / "ab"[index % 2] / "day1"
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory)
    pool = fu.Pool.learn(tmp_path / "sites", encoder=pool.method)
    session = LabelingSession(pool, label_path, "sites")
    colors = dict(zip(pool.hashes, map(get_color, pool.paths), strict=True))
    call_method(session, "set_labels", changes=dict(list(colors.items())[::10]))
    items = call_method(session, "draw_audit_images", count=30)
    call_method(session, "set_labels", changes={item["id"]: colors[item["id"].partition(":")[2]] for item in items})
    assert list(map(Path, call_method(session, "get_audit_report")["group_names"])) == [Path("a/day1"), Path("b/day1")]


def test_saving_needs_two_classes(session, pool):
    call_method(session, "set_labels", changes={pool.hashes[0]: "oak"})
    assert "two classes" in session.handle_request({"method": "save_result", "kind": "classifier"})["error"]


def test_in_memory_images_can_be_shown_and_labeled(label_path):
    images = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3), dtype=np.uint8)
    pool = fu.Pool.learn(images, encoder=make_pixel_encoder())
    session = LabelingSession(pool, label_path, "array")
    [image] = call_method(session, "render_images", ids=[pool.hashes[3]], max_side=64)
    np.testing.assert_array_equal(decode_data_url(image["url"]), images[3])
    call_method(session, "set_labels", changes={pool.hashes[3]: "oak", pool.hashes[4]: "elm"})
    assert pool.adapt(label_path).predict(images[3:5]).labels == ["oak", "elm"]


def test_widget_raises_for_a_pool_of_feature_vectors(label_path):
    with pytest.raises(ValueError, match="feature vectors"):
        fu.ui.LabelingWidget(fu.Pool.learn(np.random.default_rng(0).random((20, 8))), label_path)


def test_enhanced_image_spans_the_intensity_range(session, pool):
    [image] = call_method(session, "render_images", ids=[pool.hashes[0]], max_side=64, is_enhanced=True)
    assert np.ptp(decode_data_url(image["url"])[..., 0]) > 1.2 * np.ptp(np.asarray(Image.open(pool.paths[0]))[..., 0])
