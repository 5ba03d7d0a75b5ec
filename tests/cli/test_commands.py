import socket
import sys
import warnings
from pathlib import Path

import pytest
from color_images import COLORS, get_color, make_pixel_encoder, read_label_rows, write_color_images

import fewshot_unsup as fu
from fewshot_unsup.cli import run_command_line
from fewshot_unsup.ui.server import LabelingServer


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fewshot_unsup.cli.options.user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # The command line replaces it.
    monkeypatch.setattr("gc.set_threshold", lambda threshold: None)
    write_color_images(tmp_path / "images")
    make_pixel_encoder().save("pixels.fsu")
    rows = [f"images/{COLORS[index % 3]}_{index}.png,{COLORS[index % 3]}\n" for index in range(6)]
    Path("labels.csv").write_text("image,label\n" + "".join(rows))


@pytest.fixture
def run_command(monkeypatch):
    """A function that returns the exit code, or the message with which the process would exit with code 1."""

    def get_exit_code(command):
        monkeypatch.setattr(sys, "argv", ["fewshot-unsup", *command.split()])
        with pytest.raises(SystemExit) as raised:
            run_command_line()
        return raised.value.code

    return get_exit_code


def test_predict_writes_csv_and_sorts_images(run_command):
    assert run_command("predict images --encoder pixels.fsu --output out.csv --sort-into sorted") == 0
    assert read_label_rows(Path("out.csv")) == {path.name: get_color(path) for path in Path("images").iterdir()}
    assert [get_color(path) for path in Path("sorted/green").glob("*.png")] == ["green"] * 30


def test_predict_classifies_other_images_and_tests_for_drift(run_command, capsys):
    write_color_images(Path("new"), 30, seed=1)
    assert run_command("predict images --encoder pixels.fsu --images new") == 0
    assert read_label_rows(Path("predictions.csv")) == {path.name: get_color(path) for path in Path("new").iterdir()}
    assert "No drift in 30 images" in capsys.readouterr().out


def test_predict_distills_a_student_once_for_each_set_of_labels(run_command, tiny_encoders, capsys):
    write_color_images(Path("new"), 30, seed=1)
    command = "predict images --encoder test_vit --size 96 --images new --distill --cache kept"
    assert run_command(command) == 0
    assert read_label_rows(Path("predictions.csv")) == {path.name: get_color(path) for path in Path("new").iterdir()}
    assert "Agreement with its teacher" in capsys.readouterr().out
    [student] = Path("kept").glob("student-*")
    modification_time = student.stat().st_mtime_ns
    assert run_command(command) == 0
    assert student.stat().st_mtime_ns == modification_time
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace(",red", ",pink"))
    assert run_command(command) == 0
    assert read_label_rows(Path("predictions.csv"))["red_0.png"] == "pink"


def test_second_command_embeds_nothing(run_command, monkeypatch):
    batch_sizes = []
    compute_features = fu.methods.LinearProbe.features

    def count_images(method, inputs):
        batch_sizes.append(len(inputs))
        return compute_features(method, inputs)

    monkeypatch.setattr(fu.methods.LinearProbe, "features", count_images)
    assert run_command("predict images --encoder pixels.fsu") == 0
    assert sum(batch_sizes) >= 90
    batch_sizes.clear()
    assert run_command("predict images --encoder pixels.fsu") == 0
    assert batch_sizes == [1]  # The noise by which the cache recognizes the encoder.


def test_export_writes_a_loadable_classifier(run_command):
    assert run_command("export images --encoder pixels.fsu --output colors.fsu") == 0
    assert fu.Classifier.load("colors.fsu").predict(["images/red_30.png", "images/blue_32.png"]).labels == [
        "red",
        "blue",
    ]


def test_find_lists_images_of_the_class(run_command, capsys):
    assert run_command("find images green --encoder pixels.fsu --count 5") == 0
    assert [get_color(line) for line in capsys.readouterr().out.splitlines()] == ["green"] * 5


def test_estimate_asks_for_an_audit_and_then_prints_intervals(run_command, capsys):
    assert "fill in" in run_command("estimate images --encoder pixels.fsu")
    rows = [f"images/{name},{get_color(name)}\n" for name in read_label_rows(Path("audit.csv"))]
    Path("audit.csv").write_text("image,label\n" + "".join(rows))
    assert run_command("estimate images --encoder pixels.fsu --by-directory") == 0
    assert capsys.readouterr().out.count("33.3% (33.3 to 33.3)") == 6


def test_explain_prints_neighbors_and_writes_plot(run_command, capsys):
    assert run_command("explain images images/blue_32.png --encoder pixels.fsu --plot why.png") == 0
    prediction, nearest, *_ = capsys.readouterr().out.splitlines()
    assert prediction.startswith("images/blue_32.png: blue")
    assert nearest.endswith("(blue)")
    assert Path("why.png").read_bytes().startswith(b"\x89PNG")


def test_demo_writes_images_and_prints_url(run_command, monkeypatch, capsys):
    monkeypatch.setattr(LabelingServer, "serve_forever", lambda self: None)
    monkeypatch.setattr("fewshot_unsup.cli.shapes._IMAGE_COUNT", 20)
    assert run_command("demo --no-browser --encoder pixels.fsu") == 0
    assert "http://127.0.0.1:" in capsys.readouterr().out
    assert len(list(Path("shapes-demo/images").iterdir())) == 20


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("predict missing", "missing is not a directory"),
        ("predict images --labels missing.csv", "missing.csv does not exist"),
        ("predict images --distill", "--distill is for --images"),
        ("predict images --images missing", "--images missing does not exist"),
        ("predict images --encoder pixels.fsu --output labels.csv", "labels.csv"),
        ("export images --output model.zip", "must end in .onnx"),
        ("label images --labels images", "must be a CSV file"),
        ("label images --labels pixels.fsu --encoder pixels.fsu", "pixels.fsu"),
    ],
)
def test_bad_input_exits_with_one_line_error(run_command, command, expected):
    labels = Path("labels.csv").read_bytes()
    message = run_command(command)
    assert expected in message
    assert "\n" not in message
    assert Path("labels.csv").read_bytes() == labels


def test_label_reports_port_in_use(run_command):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "is in use" in run_command(f"label images --port {listener.getsockname()[1]}")


def test_unknown_option_exits_with_code_2(run_command):
    assert run_command("predict images --colour") == 2
