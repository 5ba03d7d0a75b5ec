"""Unlabelled images, with what was learned from them."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import final

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.device import Precision, resolve_device
from fewshot_unsup._utils.validation import check_counts, check_positive
from fewshot_unsup.classify import Classifier
from fewshot_unsup.classify.builder import build_classifier
from fewshot_unsup.classify.classifier import EmbeddedImages
from fewshot_unsup.classify.examples import encode_matched_labels
from fewshot_unsup.images import Images, ImageSet, ImageSource, Label, LabelTable, Picks, read_table
from fewshot_unsup.images.io.errors import report_decode_errors
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.images.labels.tables import MatchedLabels, is_full_listing
from fewshot_unsup.methods import LinearProbe, Method
from fewshot_unsup.methods.base import Adapted
from fewshot_unsup.nn import Pretrained
from fewshot_unsup.pool import building
from fewshot_unsup.pool.active_learning import select_farthest_points, select_samples
from fewshot_unsup.pool.adaptation import fit_pool_head
from fewshot_unsup.pool.cache import load_or_fit_embedding
from fewshot_unsup.pool.distillation import check_has_images, distill_teacher
from fewshot_unsup.pool.embedding import PoolEmbedding, fit_embedding
from fewshot_unsup.pool.encoder import (
    Encoder,
    EncoderSource,
    append_trained_network,
    compute_encoder_checksum,
    resolve_encoder,
)
from fewshot_unsup.pool.extraction import embed_files
from fewshot_unsup.pool.growth import iter_stages
from fewshot_unsup.pool.rejection import fit_cluster_scorer
from fewshot_unsup.pool.search import search_class
from fewshot_unsup.pool.serialization import read_pool_fields, write_pool
from fewshot_unsup.pool.stopping import LabelingProgress, assess_progress
from fewshot_unsup.pool.student_encoder import make_student_encoder
from fewshot_unsup.pool.summary import PoolSummary, summarize_pool
from fewshot_unsup.recipes import pretrain

# Refitting takes seconds, and an addition this small hardly changes the embedding.
_MAX_GROWTH_WITHOUT_REFIT = 0.02


@final
@dataclass(eq=False, repr=False)
class Pool(EmbeddedImages):
    """Unlabelled images, embedded once and learned from. `Pool.learn` makes it.

    It keeps no labels. Those live in your label CSV or class directories, so correcting one is an edit and another
    `adapt`.

    Attributes:
        features: (n, d) the encoder's.
        paths: The file of each image, if they came from files.
        hashes: The content hash of each image, by which labels stay with it when its file is renamed.
        skipped: Files that could not be read, and were left out.

    Example:
        >>> pool = fu.Pool.learn("unlabelled/")
        >>> pool.choose(20).to_csv("labels.csv")  # Fill it in.
        >>> pool.adapt("labels.csv").predict(pool).to_folders("by_class/")
    """

    method: LinearProbe
    features: Tensor
    embedding: PoolEmbedding
    ood_columns: slice
    paths: tuple[Path, ...] | None
    hashes: tuple[str, ...]
    skipped: tuple[Path, ...]
    seed: int
    fitted_count: int
    device: torch.device
    images: Images | None = None
    embedded: Tensor = field(init=False)

    def __post_init__(self) -> None:
        self.embedded = self.embedding.embed_in_batches(self.features)

    @staticmethod
    def learn(
        images: ImageSource,
        *,
        encoder: EncoderSource = None,
        size: int | None = None,
        minutes: float | None = None,
        cache: PathLike | None = None,
        seed: int = 0,
        skip_unreadable: bool = False,
        progress: bool = True,
        device: torch.device | str | None = None,
        precision: Precision = "auto",
    ) -> "Pool":
        """Embed the images, and learn from them with no labels. Under `torchrun`, the ranks share the embedding.

        Args:
            images: Any source of images, or feature vectors (n, d), which are taken as they are.
            encoder: A timm name, a `Pretrained` or other backbone, or a trained `MetaLearner`. By default DINOv2-small.
                With a list of names or `Pretrained` models, the labels later decide how much each counts.
            size: The side at which a named encoder sees the images. By default 154 for DINOv2, else its own.
            minutes: Also train a Conv4 on the images by AAL for so long. The labels later decide how much it counts.
            cache: A directory for features, so that an interrupted or grown pool embeds only what is new.
            seed: Fixes what is learned and chosen.
            skip_unreadable: Leave out damaged files with a warning. By default they are an error that names them all.
            progress: Show a progress bar.
            device: By default a GPU if there is one.
            precision: The encoder's arithmetic, as for `MetaLearner`.

        Returns:
            The pool, ready to `choose` and `adapt`.

        Raises:
            ConnectionError: If the encoder's weights are neither cached nor reachable.
            UnreadableImagesError: If a file cannot be decoded, unless `skip_unreadable`.

        Example:
            >>> pool = fu.Pool.learn("unlabelled/", cache="cache/")
        """
        check_positive(minutes=minutes or 1)
        check_counts(0, seed=seed)
        device = resolve_device(device)
        pool_encoder, source = resolve_encoder(images, encoder, size)
        extractor = building.create_extractor(pool_encoder.method, source, cache, device, precision)
        extractor.embed_all(progress)
        report_decode_errors(source.paths or (), extractor.errors, skip_unreadable)
        collection = building.collect_embedded_images(extractor, images.skipped if isinstance(images, ImageSet) else ())
        if minutes:
            train = partial(pretrain, minutes=minutes, seed=seed, progress=progress, device=device, precision=precision)
            assert collection.images
            pool_encoder, features = append_trained_network(pool_encoder, collection.features, collection.images, train)
            collection = collection._replace(features=features)
        return _fit_pool(collection, pool_encoder, seed, device, None if minutes else cache)

    @staticmethod
    def learn_incrementally(
        directory: PathLike,
        *,
        labels: LabelTable | None = None,
        encoder: EncoderSource = None,
        size: int | None = None,
        cache: PathLike | None = None,
        seed: int = 0,
        skip_unreadable: bool = False,
        progress: bool = True,
    ) -> Iterator[tuple["Pool", int]]:
        """Yield pools of a growing random sample, the first within seconds, and last the pool that `learn` returns.

        Each comes with the number of images that the last will have at most. Every pool holds the images of the one
        before, and the files that `labels` names. The other arguments are those of `learn`.

        Example:
            >>> for pool, total in fu.Pool.learn_incrementally("unlabelled/"):
            ...     print(len(pool), "of", total)
            30 of 30
        """
        device = resolve_device(None)
        pool_encoder, source = resolve_encoder(directory, encoder, size)
        extractor = building.create_extractor(pool_encoder.method, source, cache, device)
        for _ in iter_stages(extractor, labels, seed, progress):
            yield _fit_pool(building.collect_embedded_images(extractor), pool_encoder, seed, device), len(source)
        report_decode_errors(source.paths or (), extractor.errors, skip_unreadable)
        pool = _fit_pool(building.collect_embedded_images(extractor), pool_encoder, seed, device, cache)
        yield pool, len(pool)

    def add_images(
        self,
        images: ImageSource,
        *,
        cache: PathLike | None = None,
        skip_unreadable: bool = False,
        progress: bool = True,
    ) -> "Pool":
        """Return a new pool with these images after this one's. Only they are embedded, and labels carry over.

        A file that the pool holds already is not added twice, so `images` may be the whole grown directory. The pool
        learns again once it has grown by 2% since it last did. The other arguments are those of `learn`.

        Raises:
            ValueError: If only one of the pool and `images` is of files, or a file of the pool has changed.

        Example:
            >>> len(pool.add_images(["a.jpg", "b.png"]))
            32
        """
        collection = building.Collection(self.features, self.paths, self.hashes, self.skipped, self.images)
        collection = building.extend_collection(
            collection, images, self.method, self.device, cache, skip_unreadable, progress
        )
        if len(collection.features) <= (1 + _MAX_GROWTH_WITHOUT_REFIT) * self.fitted_count:
            return replace(self, **collection._asdict())
        encoder = Encoder(self.method, self.embedding.get_view_columns(), self.ood_columns)
        return _fit_pool(collection, encoder, self.seed, self.device)

    def choose(self, n: int, labels: LabelTable | None = None) -> Picks:
        """Return the `n` images most worth labelling, the best first (active learning).

        Args:
            n: How many. About four for each class that you expect, over all the rounds, is a good start.
            labels: Those so far. None of their images is chosen again, nor a duplicate of one, nor one left blank.

        Returns:
            The images, for `to_csv` or `copy_to`. They are fewer than `n` only if the pool has no more.

        Raises:
            ValueError: As for `adapt`.

        Example:
            >>> first = pool.choose(2)
            >>> second = pool.choose(2, labels=dict(zip(first.paths, ["oak", "birch"])))
        """
        check_counts(n=n)
        matched = self._match_labels(labels)
        class_indices: dict[object, int] = {}
        names = (matched.by_index | matched.external_files).values()
        targets = [class_indices.setdefault(name, len(class_indices)) for name in names]
        skipped_indices = self._list_skipped_indices(matched)
        targets += [-1] * len(skipped_indices)
        seen = torch.cat([self._get_labeled_features(matched), self.features[skipped_indices]])
        seen_targets = torch.tensor(targets, dtype=torch.int64)
        selected = select_samples(self.embedded, n, self.embedding(seen), seen_targets, seed=self.seed).tolist()
        # Where all images look much alike, those that were taken for near-duplicates make up the number.
        selected += select_farthest_points(self.features, torch.cat([seen, self.features[selected]]), n - len(selected))
        return Picks(selected, self.paths, len(self), self.images, self.hashes)

    def find_images(self, class_name: Label, n: int, labels: LabelTable) -> Picks:
        """Return the `n` unlabelled images most likely to be of one class, the likeliest first (relevance feedback).

        Args:
            class_name: A class with at least one labelled image. No other class is needed.
            n: How many. Label about ten, then call again, since each label improves the ranking.
            labels: Those so far. Other classes and "none of these" are negatives. No labelled or skipped image is
                returned.

        Returns:
            The images, for `to_csv` or `copy_to`. They are fewer than `n` only if the pool has no more.

        Raises:
            ValueError: If no image has the label `class_name`, or as for `adapt`.

        Example:
            >>> len(pool.find_images("oak", 5, labels={"0.jpg": "oak"}).indices)
            5
        """
        check_counts(n=n)
        matched = self._match_labels(labels)
        examples, names = self._embed_examples(matched, matched.rejected_indices)
        excluded = [*matched.by_index, *self._list_skipped_indices(matched)]
        found = search_class(self.embedded, class_name, n, examples, names, excluded, seed=self.seed)
        return Picks(found, self.paths, len(self), self.images, self.hashes)

    def assess_labels(self, labels: LabelTable) -> LabelingProgress:
        """Return whether more labels are likely to help, given those so far in the order in which they were made.

        Returns:
            How much the newer half of the labels changed the predictions, the regions of the pool that have no label,
            and `should_stop`.

        Raises:
            ValueError: As for `adapt`.

        Example:
            >>> pool.assess_labels({"0.jpg": "oak", "1.jpg": "birch"}).label_count
            2
        """
        matched = self._match_labels(labels)
        examples, names = self._embed_examples(matched, self._list_skipped_indices(matched))
        return assess_progress(self.embedded, examples, names, seed=self.seed)

    def adapt(self, labels: LabelTable) -> Classifier:
        """Return a classifier fitted to the labels and the pool together. It holds none of the pool's images.

        Args:
            labels: Anything that `read_labels` reads. Blanks are unlabelled. Class directories may also hold images
                that are not in the pool.

        Returns:
            The classifier. Its `held_out` lists the labels that may be mistakes.

        Raises:
            ValueError: For an unknown, changed or ambiguous image, one with two labels, or an invalid label. It gives
                the row.

        Example:
            >>> pool.adapt({"0.jpg": "oak", "1.jpg": "birch"}).classes
            ('birch', 'oak')
        """
        matched = self._match_labels(labels)
        encoded = encode_matched_labels(matched, self.paths, len(self))
        features = self._get_labeled_features(matched)
        examples = self.embedding(features)
        found = fit_pool_head(self.embedded, examples, encoded.targets, seed=self.seed)
        projection = self.embedding.weight.unflatten(1, self.embedded.shape[1:])
        head = {"centre": self.embedding.centre, "projection": projection, **found.head.state_dict()}
        adapted = {name: part[None].to(self.device, copy=True) for name, part in head.items()}
        scorer = fit_cluster_scorer(self._summary, features, examples)
        return build_classifier(
            copy.deepcopy(self.method).to(self.device),
            adapted,
            encoded,
            examples,
            found.validation,
            copy.deepcopy(scorer).to(self.device),
            self.device,
            hashes=[self.hashes[index] for index in matched.by_index],
            drift_detector=self._summary.drift_detector and copy.deepcopy(self._summary.drift_detector).to(self.device),
        )

    def distill_classifier(
        self,
        labels: LabelTable,
        *,
        minutes: float = 1.5,
        encoder: EncoderSource = None,
        size: int | None = None,
        progress: bool = True,
    ) -> Classifier:
        """Return a faster student of `adapt(labels)` for large archives, fitted to its predictions on the pool.

        Args:
            labels: As for `adapt`.
            minutes: The time budget. It sets how many images the student learns from, whatever the pool's size.
            encoder: The student's, as for `learn`. By default the pool's own at under half the size, and for a ViT
                without the last quarter of its blocks.
            size: The side at which the student sees the images. Larger is slower, and closer to the teacher.
            progress: Show a progress bar.

        Returns:
            An ordinary classifier. Its `teacher_agreement` is measured on pool images that were held out.

        Raises:
            ValueError: If the pool lacks its images or has under 20 unlabelled ones, or its encoder cannot be reduced.

        Example:
            >>> student = pool.distill_classifier({"0.jpg": "oak", "1.jpg": "birch"})
            >>> low, high = student.teacher_agreement.interval
        """
        check_positive(minutes=minutes)
        check_has_images(self)
        student_encoder = make_student_encoder(self.method, self.device, encoder, size)
        return distill_teacher(self, self.adapt(labels), self._match_labels(labels), student_encoder, minutes, progress)

    def save(self, path: PathLike) -> None:
        """Write the encoder, the features, what was learned and the files' paths and hashes, but not the images.

        Example:
            >>> pool.save("pool.fsu")
        """
        write_pool(self, Path(path).expanduser())

    @staticmethod
    def load(path: PathLike, *, backbone: nn.Module | None = None, device: torch.device | str | None = None) -> "Pool":
        """Read a saved pool. If its encoder is a `backbone` of your own, pass a fresh instance of it.

        Files are found again by their content if they were renamed, or moved together with the pool's file.

        Returns:
            The pool. Nothing is downloaded, and only files that have changed are embedded again, with a warning.

        Raises:
            ValueError: If the file is damaged, or the rebuilt encoder's outputs differ from the saved ones.

        Example:
            >>> pool.save("pool.fsu")
            >>> len(fu.Pool.load("pool.fsu"))
            30
        """
        return Pool(**read_pool_fields(Path(path).expanduser(), backbone, resolve_device(device)))

    def get_cached_features(self, method: Method) -> Tensor | None:
        is_same_encoder = isinstance(method, LinearProbe) and compute_encoder_checksum(method) == self._encoder_checksum
        return self.features if is_same_encoder else None

    def get_cached_projection(self, adapted: Adapted) -> Tensor | None:
        if "projection" not in adapted:
            return None
        is_same_center = torch.equal(adapted["centre"][0].cpu(), self.embedding.centre)
        is_same_weight = torch.equal(adapted["projection"][0].flatten(1).cpu(), self.embedding.weight)
        return self.embedded.flatten(1) if is_same_center and is_same_weight else None

    def get_source(self) -> ImageSource:
        source = self.images or self.paths
        if source is None:
            raise ValueError("This pool came from no files, and a saved pool holds no images. Pass the images instead.")
        return source

    def __len__(self) -> int:
        return len(self.features)

    def __repr__(self) -> str:
        names = [module.name for module in self.method.modules() if isinstance(module, Pretrained) and module.name]
        encoder = " and ".join(names) or type(self.method.backbone).__name__
        return f"Pool({len(self):,} images, {self.features.shape[1]:,} features from {encoder})"

    @cached_property
    def _encoder_checksum(self) -> str:
        return compute_encoder_checksum(self.method)

    @cached_property
    def _summary(self) -> PoolSummary:
        return summarize_pool(self.features, self.embedded, self.ood_columns, self.seed)

    def _match_labels(self, labels: LabelTable | None) -> MatchedLabels:
        return MatchedLabels() if labels is None else read_table(labels, self.paths, len(self), self.hashes)

    def _list_skipped_indices(self, matched: MatchedLabels) -> list[int]:
        blank_count = len(matched.blank_indices) - len(matched.rejected_indices)
        is_listing = is_full_listing(blank_count, len(matched.by_index) + len(matched.blank_indices), len(self))
        return matched.rejected_indices if is_listing else matched.blank_indices

    def _embed_examples(self, matched: MatchedLabels, blank_indices: list[int]) -> tuple[Tensor, list[Label | None]]:
        """Return the embedded labeled images and their labels, followed by those at `blank_indices` with None."""
        features = torch.cat([self._get_labeled_features(matched), self.features[blank_indices]])
        labels = [*matched.by_index.values(), *matched.external_files.values(), *[None] * len(blank_indices)]
        return self.embedding(features), labels

    def _get_labeled_features(self, matched: MatchedLabels) -> Tensor:
        """Return (m, d). The images that are not in the pool come last."""
        features = self.features[list(matched.by_index)]
        if not matched.external_files:
            return features
        return torch.cat([features, embed_files(self.method, list(matched.external_files), self.device)])


def make_pool_from_features(features: Tensor, encoder: Encoder, seed: int = 0) -> Pool:
    """Return the pool that `learn` makes of images with these features (n, d), without the images."""
    collection = building.Collection(features, None, ("",) * len(features), (), None)
    return _fit_pool(collection, encoder, seed, resolve_device(None))


def _fit_pool(
    collection: building.Collection, encoder: Encoder, seed: int, device: torch.device, cache: PathLike | None = None
) -> Pool:
    features = collection.features
    if cache is None:
        embedding = fit_embedding(features, encoder.views, seed=seed)
    else:
        embedding = load_or_fit_embedding(features, encoder.views, seed, Path(cache).expanduser())
    method = encoder.method.to(device)
    return Pool(
        method,
        embedding=embedding,
        ood_columns=encoder.ood_columns,
        seed=int(seed),
        fitted_count=len(features),
        device=device,
        **collection._asdict(),
    )
