import hashlib
import http.server
import io
import shutil
import threading
import zipfile
from functools import partial

import pytest
import torch
from helpers import assert_equal
from PIL import Image, ImageDraw

import fewshot_unsup as fu
from fewshot_unsup.datasets import character_splits, characters, download

ALPHABETS = {"images_background": ["Zeta", "Alpha"], "images_evaluation": ["Beta"]}


# Of the classes that data.py of the MAML++ repository selects, and of the lists in jakesnell/prototypical-networks.
SHUFFLED_HASHES = ["5aed33f5e677", "1c920e0d69a0", "195d80c578e9"]
VINYALS_HASHES = ["9b840a4c724e", "2aa439fef895", "e94376c03234"]


def hash_class_names(split):
    return hashlib.md5("\n".join(sorted(split.classes)).encode()).hexdigest()[:12]


def make_archive(part):
    """Two characters of two drawings for each alphabet, with macOS metadata files."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, (alphabet, character, drawing) in enumerate(
            (a, c, d) for a in ALPHABETS[part] for c in (2, 1) for d in (1, 2)
        ):
            image, file = Image.new("1", (105, 105), 1), io.BytesIO()
            ImageDraw.Draw(image).line([10, 10, 90, 20 + 9 * number], fill=0, width=3)
            image.save(file, "png")
            archive.writestr(f"{part}/{alphabet}/character0{character}/0001_0{drawing}.png", file.getvalue())
            archive.writestr(f"{part}/{alphabet}/character0{character}/._0001_0{drawing}.png", b"metadata")
        archive.writestr(f"{part}/.DS_Store", b"metadata")
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch, empty_cache):
    """A loopback server with a miniature Omniglot. Its `faults` are the failures of the next requests."""
    archives, shutdown_event = {f"/{part}.zip": make_archive(part) for part in ALPHABETS}, threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.request_count += 1
            fault = self.server.faults.pop(0) if self.server.faults else None
            if fault == "timeout":
                shutdown_event.wait(5)
            if fault in ("timeout", "disconnect"):
                return
            body = b"<html>Please log in</html>" if fault == "error page" else archives[self.path]
            self.send_response(fault if isinstance(fault, int) else 200)
            if fault == 429:
                self.send_header("Retry-After", "7")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:100] if fault == "truncated" else body)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as instance:
        instance.faults, instance.request_count, instance.backoffs = [], 0, []
        threading.Thread(target=instance.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(characters, "URL", f"http://127.0.0.1:{instance.server_port}")
        monkeypatch.setattr(
            characters, "CHECKSUMS", {path[1:]: hashlib.md5(body).hexdigest() for path, body in archives.items()}
        )
        monkeypatch.setattr(characters, "CHARACTER_COUNTS", {"images_background": 4, "images_evaluation": 2})
        monkeypatch.setattr(characters, "DRAWINGS_PER_CHARACTER", 2)
        monkeypatch.setattr(character_splits, "SPLIT_SIZES", (3, 2))
        monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
        monkeypatch.setattr(download, "Retrying", partial(download.Retrying, sleep=instance.backoffs.append))
        yield instance
        shutdown_event.set()
        instance.shutdown()


def test_omniglot_downloads_and_decodes_once(server, tmp_path, monkeypatch):
    train, validation, test = fu.datasets.omniglot(tmp_path)
    assert train.classes == ("Alpha/character01", "Alpha/character02", "Zeta/character01")
    assert (validation.group_names, validation.groups.tolist()) == (("Zeta", "Beta"), [0, 0, 1, 1])
    assert (test.images.shape, test.labels.tolist()) == ((2, 1, 28, 28), [0, 0])
    assert train.images.median() == 0
    assert len(train.images.unique()) > 20
    monkeypatch.setattr(characters, "_decode_sources", None)
    monkeypatch.setenv("FEWSHOT_UNSUP_DATA", str(tmp_path))
    assert_equal(fu.datasets.omniglot().train.images, train.images)
    assert server.request_count == 2


def test_extracted_directories_match_archives(server, tmp_path):
    expected = fu.datasets.omniglot(tmp_path / "zipped")
    for part in ALPHABETS:
        shutil.unpack_archive(tmp_path / f"zipped/omniglot-py/{part}.zip", tmp_path / "extracted/omniglot-py")
    assert_equal([part.images for part in fu.datasets.omniglot(tmp_path / "extracted")], [p.images for p in expected])
    assert server.request_count == 2
    Image.new("1", (105, 105), 0).save(
        tmp_path / "extracted/omniglot-py/images_background/Alpha/character01/0001_01.png"
    )
    assert fu.datasets.omniglot(tmp_path / "extracted").train.images[0].min() == 255
    next((tmp_path / "extracted").rglob("0001_01.png")).unlink()
    with pytest.raises(ValueError, match="2 drawings each, but has"):
        fu.datasets.omniglot(tmp_path / "extracted")


@pytest.mark.parametrize("fault", [500, 502, 503, 504, "disconnect", "truncated", "timeout"])
def test_download_retries_transient_failure_with_exponential_backoff(server, tmp_path, fault):
    server.faults = [fault, fault, None, fault]
    assert [len(split) for split in fu.datasets.omniglot(tmp_path)] == [6, 4, 2]
    assert server.backoffs == [1, 2, 1]


def test_download_honors_retry_after(server, tmp_path):
    server.faults = [429]
    assert len(fu.datasets.omniglot(tmp_path).train) == 6
    assert server.backoffs == [7]


@pytest.mark.parametrize(("fault", "request_count"), [("error page", 4), ("truncated", 4), (503, 4), (404, 1)])
def test_failed_download_lists_urls_and_leaves_no_files(server, tmp_path, fault, request_count):
    server.faults = [fault] * 10
    with pytest.raises(FileNotFoundError, match=r"(?s)omniglot-py.*images_background\.zip.*images_evaluation\.zip"):
        fu.datasets.omniglot(tmp_path)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
    assert server.request_count == request_count


def test_corrupt_cache_is_rebuilt_and_corrupt_archive_raises(server, tmp_path, empty_cache):
    expected = fu.datasets.omniglot(tmp_path).test.images
    next(empty_cache.rglob("*.npz")).write_bytes(b"PK\x03\x04 cut")
    assert_equal(fu.datasets.omniglot(tmp_path).test.images, expected)
    (tmp_path / "omniglot-py/images_evaluation.zip").write_text("<html>")
    with pytest.raises(ValueError, match=r"images_evaluation\.zip is corrupt"):
        fu.datasets.omniglot(tmp_path)


def test_default_split_has_expected_classes(real_omniglot):
    assert [len(part.classes) for part in real_omniglot] == [1150, 50, 423]
    assert real_omniglot.validation.classes[0] == "Glagolitic/character37"
    assert real_omniglot.test.classes[0] == "Gurmukhi/character42"
    assert len({name for part in real_omniglot for name in part.group_names}) == 50
    assert all((torch.bincount(part.labels) == 20).all() for part in real_omniglot)


def test_shuffled_split_matches_maml_plus_plus_classes(real_omniglot):
    splits = fu.datasets.omniglot(split="shuffled")
    assert [len(split.classes) for split in splits] == [1150, 50, 423]
    assert [hash_class_names(split) for split in splits] == SHUFFLED_HASHES


def test_vinyals_split_matches_published_classes(real_omniglot):
    splits = fu.datasets.omniglot(split="vinyals")
    assert [len(split.classes) for split in splits] == [4112, 688, 1692]
    assert [hash_class_names(split) for split in splits] == VINYALS_HASHES
    rotated = splits.test.subset(splits.test.labels == splits.test.classes.index("Gurmukhi/character43/rot090"))
    original = Image.fromarray(real_omniglot.test.images[20, 0].numpy())
    assert rotated.images[0].numpy().tobytes() == original.rotate(90).tobytes()
    assert rotated.renumbered().group_names == ("Gurmukhi",)


def test_unknown_split_raises_value_error_before_download(server, tmp_path):
    with pytest.raises(ValueError, match="split must be one of 'sorted', 'shuffled', 'vinyals', but got 'lake'"):
        fu.datasets.omniglot(tmp_path, split="lake")
    assert server.request_count == 0
