"""The calls, commands and page actions on a pool of files with the default encoder, whose features are all cached."""

import copy
from functools import cache, cached_property, partial
from itertools import cycle

import torch
from PIL import Image
from typer.testing import CliRunner

import fewshot_unsup as fu
from benchmarks.speed.call_inputs import make_directory, make_images, prepare_plot, prepare_write, save_model
from fewshot_unsup._utils.device import resolve_device
from fewshot_unsup.cli import app
from fewshot_unsup.pool.building import create_extractor
from fewshot_unsup.pool.encoder import resolve_encoder
from fewshot_unsup.ui.model import ModelSnapshot
from fewshot_unsup.ui.session import LabelingSession

USUAL_FILE_COUNT = 1000
CLASS_COUNT = 10
LABEL_COUNT = 100
FACTOR_COUNT = 100


class Project:
    """A directory of images with a label CSV and an audit CSV, and a second batch of a tenth of its size.

    The cache holds synthetic features for every file, so nothing is embedded. File i is of class i % `CLASS_COUNT`.
    """

    def __init__(self, file_count):
        self.root = make_directory()
        self.images, self.batch, self.cache = self.root / "images", self.root / "batch", self.root / "cache"
        self.labels, self.audit = self.root / "labels.csv", self.root / "audit.csv"
        write_numbered_jpegs(self.images, file_count)
        write_numbered_jpegs(self.batch, file_count // 10)
        fill_feature_cache(self.root, self.cache)
        self.pool = self.learn_pool()
        self.write_labels(self.labels, self.pool.choose(LABEL_COUNT))
        self.classifier = self.pool.adapt(self.labels)
        self.predictions = self.classifier.predict(self.pool)
        self.write_labels(self.audit, self.predictions.audit(LABEL_COUNT))

    def learn_pool(self):
        return fu.Pool.learn(self.images, cache=self.cache, progress=False)

    def add_batch(self, _pool=None):
        return self.pool.add_images(self.batch, cache=self.cache, progress=False)

    def write_labels(self, path, picks):
        labels = {index: f"class-{get_class_index(self.pool.paths[index])}" for index in picks.indices}
        fu.images.LabelFile(path, self.pool.paths, self.pool.hashes).update(labels)

    def open_session(self):
        """Return a session whose first model is trained."""
        session = LabelingSession(self.pool, self.labels, "images", grow_pool=self.add_batch)
        send_request(session, "draw_audit_images", count=1)
        return session

    @cached_property
    def session(self):
        return self.open_session()


get_project = cache(Project)


def get_class_index(path):
    return int(path.stem) % CLASS_COUNT


def write_numbered_jpegs(directory, file_count):
    directory.mkdir()
    for index, image in enumerate(make_images(file_count, 3, 64)):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(directory / f"{index}.jpg")


def fill_feature_cache(directory, cache_directory):
    """Cache class means plus noise in `FACTOR_COUNT` dimensions, plus noise in all, as the features of each file."""
    encoder, images = resolve_encoder(directory, None, None)
    feature_cache = create_extractor(encoder.method, images, cache_directory, resolve_device(None))._cache
    width = feature_cache.reference.shape[1]
    factors = torch.randn(len(images), FACTOR_COUNT)
    factors += 0.5 * torch.randn(CLASS_COUNT, FACTOR_COUNT)[list(map(get_class_index, images.paths))]
    features = torch.randn(len(images), width).addmm_(factors, torch.randn(FACTOR_COUNT, width), alpha=0.2)
    for path, row in zip(images.paths, features, strict=True):
        feature_cache.add_features(fu.images.hash_file(path), row)
    feature_cache.write_shard()


def send_request(session, method, **arguments):
    reply = session.handle_request({"method": method, **arguments})
    assert "error" not in reply, reply["error"]
    return reply["result"]


def prepare_request(method, **arguments):
    def prepare_call(project):
        session = project.session
        # A copy, since `add_images` replaces the session's pool.
        return lambda: send_request(copy.copy(session), method, **arguments)

    return prepare_call


def prepare_label_request(project):
    """Skip an image and undo that in turn, which writes the CSV but starts no training."""
    image_id = project.pool.hashes[project.predictions.audit(1, seed=1).indices[0]]
    session = project.session
    labels = cycle(["", None])
    return lambda: send_request(session, "set_labels", changes={image_id: next(labels)})


def prepare_retraining(project):
    snapshot = project.session._trainer.snapshot
    return partial(ModelSnapshot, snapshot.catalog, snapshot.labels)


def prepare_command(template):
    """The command runs in this process, so its time excludes the imports."""

    def prepare_call(project):
        def run_command():
            fields = {"output": make_directory(), "project": project}
            name, *arguments = (argument.format(**fields) for argument in template.split())
            options = ["--labels", str(project.labels), "--cache", str(project.cache)]
            result = CliRunner().invoke(app, [name, str(project.images), *arguments, *options], catch_exceptions=False)
            assert result.exit_code == 0, result.output

        return run_command

    return prepare_call


def prepare_proportions(project):
    groups = [index % 4 for index in range(len(project.pool))]
    return partial(project.predictions.estimate_proportions, project.audit, groups)


def prepare_small_addition(project):
    """Too few files for the pool to learn again."""
    paths = sorted(project.batch.iterdir())[: len(project.pool) // 50]
    return partial(project.pool.add_images, paths, cache=project.cache, progress=False)


def prepare_load_after_rename(project):
    """Rename a tenth of the files, which `load` has to find again by content."""
    path = save_model(project.pool)

    def load_pool():
        renamed = {file: file.with_stem(f"renamed {file.stem}") for file in project.pool.paths[::10]}
        for old, new in renamed.items():
            old.rename(new)
        fu.Pool.load(path)
        for old, new in renamed.items():
            new.rename(old)

    return load_pool


# The call's name, and a function from a `Project` to the prepared call.
_PROJECT_CALLS = {
    "Pool.learn, default encoder, cached": lambda p: p.learn_pool,
    "Pool.learn_incrementally": lambda p: lambda: [*fu.Pool.learn_incrementally(p.images, cache=p.cache)],
    "Pool.load, renamed files": prepare_load_after_rename,
    "Pool.add_images, 2% more": prepare_small_addition,
    "Pool.add_images, a tenth more": lambda p: p.add_batch,
    "Pool.choose, 100 labels": lambda p: partial(p.pool.choose, 20, p.labels),
    "Pool.find_images": lambda p: partial(p.pool.find_images, "class-0", 10, p.labels),
    "Pool.assess_labels": lambda p: partial(p.pool.assess_labels, p.labels),
    "Pool.adapt, 100 labels": lambda p: partial(p.pool.adapt, p.labels),
    "predict, a pool, reject=": lambda p: partial(p.classifier.predict, p.pool, reject=0.05),
    "Classifier.detect_drift": lambda p: partial(p.classifier.detect_drift, p.pool),
    "Predictions.detect_drift": lambda p: p.predictions.detect_drift,
    "apply_labels": lambda p: partial(p.predictions.apply_labels, p.labels),
    "compute_metrics": lambda p: partial(p.predictions.compute_metrics, p.audit),
    "estimate_proportions, 4 groups": prepare_proportions,
    "to_csv, with hashes": lambda p: prepare_write(p.predictions.to_csv, "a.csv"),
    "plots.drift": lambda p: prepare_plot(fu.plots.drift, p.predictions.detect_drift()),
    "plots.proportions": lambda p: prepare_plot(fu.plots.proportions, prepare_proportions(p)()),
    "command: predict": prepare_command("predict --output {output}/a.csv"),
    "command: export": prepare_command("export --output {output}/a.fsu"),
    "command: find": prepare_command("find class-0"),
    "command: estimate": prepare_command("estimate --audit {project.audit}"),
    "command: explain": prepare_command("explain {project.images}/0.jpg"),
    "page: open, to the first model": lambda p: p.open_session,
    "page: retrain": prepare_retraining,
    "page: status": prepare_request("get_status", labels_version=None),
    "page: label": prepare_label_request,
    "page: next round": prepare_request("choose_images", count=20),
    "page: find": prepare_request("find_images", class_name="class-0", count=20),
    "page: review": prepare_request("list_predictions", class_name="class-0", is_ascending=False),
    "page: audit round": prepare_request("draw_audit_images", count=20),
    "page: audit report": prepare_request("get_audit_report"),
    "page: 100 thumbnails": lambda p: prepare_request("render_images", ids=p.pool.hashes[:100], max_side=160)(p),
    "page: explain": lambda p: prepare_request("explain_prediction", id=p.pool.hashes[0])(p),
    "page: save predictions": prepare_request("save_result", kind="predictions"),
    "page: save classifier": prepare_request("save_result", kind="classifier"),
    "page: save directories": prepare_request("save_result", kind="directories"),
    "page: look for new images": prepare_request("add_images"),
}


def explain_images(image_count):
    project = get_project(USUAL_FILE_COUNT)
    return project.classifier.explain_predictions(project.pool.paths[:image_count], progress=False)


POOL_CALLS = [
    *(
        (name, "files", USUAL_FILE_COUNT, lambda n, prepare=prepare: prepare(get_project(n)))
        for name, prepare in _PROJECT_CALLS.items()
    ),
    ("explain_predictions", "images", 1, lambda n: partial(explain_images, n)),
    ("plots.explanations", "images", 1, lambda n: prepare_plot(fu.plots.explanations, explain_images(n))),
]
