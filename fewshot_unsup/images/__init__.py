"""Image sources, decoding, preprocessing and labels."""

from fewshot_unsup.images.containers import Images, ImageSet
from fewshot_unsup.images.identity import hash_file
from fewshot_unsup.images.io.errors import UnreadableImagesError
from fewshot_unsup.images.labels.label_file import LabelFile
from fewshot_unsup.images.labels.reader import LabelTable, ParsedLabels, read_labels
from fewshot_unsup.images.labels.selection import Picks
from fewshot_unsup.images.labels.sequences import LabelSource
from fewshot_unsup.images.labels.tables import read_table
from fewshot_unsup.images.labels.values import Label
from fewshot_unsup.images.loading import read_images
from fewshot_unsup.images.preprocessing import InputForm
from fewshot_unsup.images.rendering import render_image
from fewshot_unsup.images.sources import ImageSource, as_images

__all__ = [
    "ImageSet",
    "ImageSource",
    "Images",
    "InputForm",
    "Label",
    "LabelFile",
    "LabelSource",
    "LabelTable",
    "ParsedLabels",
    "Picks",
    "UnreadableImagesError",
    "as_images",
    "hash_file",
    "read_images",
    "read_labels",
    "read_table",
    "render_image",
]
