"""The messages between the page and `LabelingSession`. frontend/src/protocol.ts is the other side."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

type ImageId = str
"""An image's content hash, so that an ID stays valid when files are renamed or the pool grows."""

type LabelChanges = dict[ImageId, str | None]
"""A class name, `SKIPPED`, or None for no row in the label CSV."""

type ResultKind = Literal["predictions", "directories", "classifier", "onnx"]
type RoundSize = Annotated[int, Meta(ge=1, le=200)]

SKIPPED = ""
AUDIT_PREFIX = "audit:"
"""An ID with this prefix is the same image as a member of the audit, whose label is in the audit CSV."""


class Item(Struct, omit_defaults=True):
    """One tile of the grid."""

    id: ImageId
    suggestion: str | None = None
    confidence: float | None = None


class RenderedImage(Struct, omit_defaults=True):
    """A file name, with a data URL or the reason why there is none."""

    name: str
    url: str | None = None
    error: str | None = None


class ModelStatus(Struct):
    version: int
    is_training: bool
    error: str | None
    predicted_counts: list[tuple[str, int]]
    likely_mistakes: list[Item]
    advice: str | None


class Status(Struct):
    title: str
    label_path: str
    image_count: int
    total_image_count: int
    unreadable_count: int
    can_add_images: bool
    error: str | None
    labels_version: str
    labels: dict[ImageId, str] | None
    removed_labels: dict[ImageId, str]
    model: ModelStatus


class ClassReport(Struct):
    name: str
    count: int
    proportion: tuple[float, float, float]
    group_proportions: list[str]
    precision: str
    recall: str


class AuditReport(Struct):
    accuracy: str
    group_names: list[str]
    classes: list[ClassReport]


class ExplanationReport(Struct):
    """Each picture's name is a class: the predicted one for `overlay`, and the label for a neighbor."""

    overlay: RenderedImage
    neighbors: list[RenderedImage]


class BatchReport(Struct):
    added_count: int
    is_drifted: bool | None
    drifted_images: list[RenderedImage]


class _Request(Struct, tag_field="method", forbid_unknown_fields=True):
    pass


class GetStatus(_Request, tag="get_status"):
    labels_version: str | None


class SetLabels(_Request, tag="set_labels"):
    changes: LabelChanges
    expected: LabelChanges = {}


class DismissRemovedLabels(_Request, tag="dismiss_removed_labels"):
    pass


class ChooseImages(_Request, tag="choose_images"):
    count: RoundSize


class FindImages(_Request, tag="find_images"):
    class_name: str
    count: RoundSize


class DrawAuditImages(_Request, tag="draw_audit_images"):
    count: RoundSize


class GetAuditReport(_Request, tag="get_audit_report"):
    pass


class ListPredictions(_Request, tag="list_predictions"):
    class_name: str
    is_ascending: bool


class GetSuggestions(_Request, tag="get_suggestions"):
    ids: list[ImageId]


class RenderImages(_Request, tag="render_images"):
    ids: Annotated[list[ImageId], Meta(max_length=100)]
    max_side: Annotated[int, Meta(ge=1)] | None
    is_enhanced: bool = False


class ExplainPrediction(_Request, tag="explain_prediction"):
    id: ImageId


class AddImages(_Request, tag="add_images"):
    pass


class SaveResult(_Request, tag="save_result"):
    kind: ResultKind


type Request = (
    GetStatus
    | SetLabels
    | DismissRemovedLabels
    | ChooseImages
    | FindImages
    | DrawAuditImages
    | GetAuditReport
    | ListPredictions
    | GetSuggestions
    | RenderImages
    | ExplainPrediction
    | AddImages
    | SaveResult
)
