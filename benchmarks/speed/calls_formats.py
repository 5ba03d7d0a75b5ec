"""The calls that read or write tables and special image formats, and those that evaluate or convert tasks."""

from functools import partial
from itertools import cycle

import imagecodecs
import pandas as pd
import torch
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

import fewshot_unsup as fu
from benchmarks.speed.call_inputs import (
    make_classifier,
    make_directory,
    make_images,
    make_labeled_sampler,
    prepare_write,
    write_jpegs,
)


def make_table(row_count):
    rows = range(row_count)
    return pd.DataFrame({"image": [f"{row}.jpg" for row in rows], "label": [f"piña {row % 10}" for row in rows]})


def write_label_studio_tasks(table, path):
    annotations = [[{"result": [{"value": {"choices": [label]}}]}] for label in table.label]
    tasks = pd.DataFrame({"data": [{"image": image} for image in table.image], "annotations": annotations})
    tasks.to_json(path, orient="records")


def prepare_read_labels(suffix, write_table):
    def prepare_call(row_count):
        path = make_directory() / f"labels{suffix}"
        write_table(make_table(row_count), path)
        return partial(fu.read_labels, path)

    return prepare_call


def prepare_label_update(row_count):
    directory = make_directory()
    paths = [directory / f"{row}.jpg" for row in range(row_count)]
    label_file = fu.images.LabelFile(directory / "labels.csv", paths, [f"{row:032x}" for row in range(row_count)])
    label_file.update(dict.fromkeys(range(row_count), "oak"))
    labels = cycle(["birch", "oak"])
    return lambda: label_file.update({0: next(labels)})


def write_dicom(path, pixels):
    dataset = Dataset()
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8)
    dataset.save_as(path.with_suffix(".dcm"), enforce_file_format=True)


def write_jpeg_xl(path, pixels):
    path.with_suffix(".jxl").write_bytes(imagecodecs.jpegxl_encode(pixels, effort=1))


def prepare_read_images(write_image):
    def prepare_call(file_count):
        directory = make_directory()
        for index, [pixels] in enumerate(make_images(file_count, side=64).numpy()):
            write_image(directory / str(index), pixels)
        return partial(fu.read_images, directory, progress=False)

    return prepare_call


def prepare_streaming(file_count):
    return prepare_write(partial(make_classifier().predict_to_csv, write_jpegs(file_count), progress=False), "a.csv")


def prepare_evaluation(method_class):
    return lambda n: partial(fu.MetaLearner(method_class(fu.Conv4(1))).evaluate, make_labeled_sampler(400), n)


def prepare_domain_comparison(task_count):
    models = {"pixels": fu.ProtoNet(torch.nn.Flatten()), "Conv4": fu.ProtoNet(fu.Conv4(1))}
    domains = {name: make_labeled_sampler(400) for name in "ab"}
    return lambda: fu.compare_domains(models, domains, task_count).to_markdown()


def prepare_adapter(convert_tasks):
    def prepare_call(task_count):
        batch = make_labeled_sampler(400, batch_size=task_count).draw(0)
        return lambda: list(convert_tasks([batch]))

    return prepare_call


_TABLE_WRITERS = {
    "CSV in cp1252": (".csv", partial(pd.DataFrame.to_csv, encoding="cp1252")),
    "workbook": (".xlsx", pd.DataFrame.to_excel),
    "JSON Lines": (".jsonl", partial(pd.DataFrame.to_json, orient="records", lines=True)),
    "Label Studio": (".json", write_label_studio_tasks),
    "one-hot": (".csv", lambda table, path: pd.get_dummies(table, columns=["label"]).to_csv(path, index=False)),
}

FORMAT_CALLS = [
    *((f"read_labels, {name}", "rows", 2000, prepare_read_labels(*writer)) for name, writer in _TABLE_WRITERS.items()),
    ("LabelFile.update, one label", "rows", 2000, prepare_label_update),
    ("read_images, DICOM", "files", 100, prepare_read_images(write_dicom)),
    ("read_images, JPEG XL", "files", 100, prepare_read_images(write_jpeg_xl)),
    ("predict_to_csv", "files", 500, prepare_streaming),
    ("evaluate, RidgeRegression", "tasks", 100, prepare_evaluation(fu.methods.RidgeRegression)),
    ("evaluate, FineTune", "tasks", 16, prepare_evaluation(fu.methods.FineTune)),
    ("evaluate, TIM", "tasks", 16, prepare_evaluation(fu.methods.TIM)),
    ("compare_domains", "tasks", 100, prepare_domain_comparison),
    ("convert_to_closer_look", "tasks", 100, prepare_adapter(fu.interop.convert_to_closer_look)),
    ("convert_to_feat", "tasks", 100, prepare_adapter(fu.interop.convert_to_feat)),
]
