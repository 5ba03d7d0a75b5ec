"""The page's answer to "why this class?"."""

from PIL import Image, ImageOps

from fewshot_unsup.images import render_image
from fewshot_unsup.ui.catalog import encode_data_url
from fewshot_unsup.ui.model import ModelSnapshot
from fewshot_unsup.ui.protocol import ExplanationReport, ImageId, RenderedImage

_OVERLAY_SIDE = 320
_NEIGHBOR_SIDE = 160


def create_explanation_report(snapshot: ModelSnapshot, image_id: ImageId) -> ExplanationReport:
    """Return the image with only the patches that support its prediction left bright, and its nearest examples."""
    catalog = snapshot.catalog
    [explanation] = snapshot.classifier.explain_predictions(catalog.get_source(image_id))
    assert explanation.heat_map is not None
    support = explanation.heat_map.clamp_min(0)
    brightness = 0.2 + 0.8 * support / support.max().clamp_min(1e-12)
    image = render_image(explanation.image)
    size = ImageOps.contain(image, (_OVERLAY_SIDE, _OVERLAY_SIDE)).size
    mask = Image.fromarray(brightness.mul(255).byte().numpy()).resize(size, Image.Resampling.BILINEAR)
    overlay = Image.composite(image.resize(size), Image.new("RGB", size), mask)
    neighbors = [
        RenderedImage(str(example.label), catalog.render_image(example.content_hash, _NEIGHBOR_SIDE).url)
        for example in explanation.neighbors
    ]
    return ExplanationReport(RenderedImage(str(explanation.label), encode_data_url(overlay)), neighbors)
