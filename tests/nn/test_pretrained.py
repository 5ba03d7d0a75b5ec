import math

import peft
import pytest
import timm
import torch
import torchvision
import transformers
from helpers import WAYS, assert_equal, copy_state, make_aal_sampler, make_random_task
from safetensors.torch import load_file, save_file
from torchvision.transforms.v2.functional import normalize

import fewshot_unsup as fu

TINY_VIT = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "image_size": 32,
}


def test_torchvision_model_returns_classifier_input():
    model, images = torchvision.models.mobilenet_v3_small().eval(), torch.rand(2, 3, 32, 32)
    expected = model(normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    torch.testing.assert_close(model.classifier[3](fu.Pretrained(model)(images)), expected)


def test_timm_model_uses_own_normalization_and_accepts_grayscale():
    model, images = timm.create_model("test_vit").eval(), torch.rand(2, 1, 160, 160)
    assert model.pretrained_cfg["mean"] == (0.5, 0.5, 0.5)
    torch.testing.assert_close(model.head(fu.Pretrained(model)(images)), model(2 * images.expand(-1, 3, -1, -1) - 1))
    assert fu.Pretrained(model, size=160)(torch.rand(2, 3, 20, 30)).shape == (2, model.num_features)


@pytest.mark.parametrize("frozen", [True, False])
def test_training_updates_weights_unless_frozen(frozen):
    backbone = fu.Pretrained(timm.create_model("test_resnet"), frozen=frozen)
    initial_state, features = copy_state(backbone), backbone.model.num_features
    method = fu.MAML(backbone, features, 3, inner_steps=1) if frozen else fu.ProtoNet(backbone)
    fu.MetaLearner(method, device="cpu").fit(
        make_aal_sampler(torch.rand(9, 3, 32, 32), batch_size=2), steps=2, progress=False
    )
    is_unchanged = [
        torch.equal(value, initial_state[name]) for name, value in backbone.model.state_dict(prefix="model.").items()
    ]
    assert all(is_unchanged) if frozen else sum(is_unchanged) < len(is_unchanged) / 2


def test_classifier_on_model_object_loads_with_new_backbone(tmp_path, examples):
    def make_backbone():
        return fu.Pretrained(timm.create_model("test_resnet"), size=32)

    classifier = fu.MetaLearner(fu.ProtoNet(make_backbone(), "cosine")).adapt(*examples)
    classifier.save(tmp_path / "a.fsu")
    loaded = fu.Classifier.load(tmp_path / "a.fsu", backbone=make_backbone())
    assert_equal(loaded.predict(examples[0]).probabilities, classifier.predict(examples[0]).probabilities)


@pytest.mark.parametrize(("size", "side"), [(None, 160), (48, 48), (50, 50)])
def test_named_model_uses_size_and_normalization_from_config(size, side):
    backbone, images = fu.Pretrained("test_vit", size=size, weights=False), torch.rand(2, 3, 20, 30)
    resized = torch.nn.functional.interpolate(images, side, mode="bicubic", antialias=True).clamp(0, 1)
    torch.testing.assert_close(backbone(images), backbone.model(2 * resized - 1))


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_named_model_loads_without_backbone_argument(name, tmp_path, examples, monkeypatch):
    save_file(timm.create_model(name).state_dict(), tmp_path / "weights.safetensors")
    learner = fu.MetaLearner(fu.ProtoNet(fu.Pretrained(name, size=48, weights=tmp_path / "weights.safetensors")))
    first_key, value = next(iter(learner.method.backbone.model.state_dict().items()))
    assert_equal(value.cpu(), load_file(tmp_path / "weights.safetensors")[first_key])
    classifier = learner.adapt(*examples)
    classifier.save(tmp_path / "classifier.fsu")
    learner.save(tmp_path / "learner.fsu")
    (tmp_path / "weights.safetensors").unlink()
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    expected = classifier.predict(examples[0]).probabilities
    for loaded in (
        fu.Classifier.load(tmp_path / "classifier.fsu"),
        fu.MetaLearner.load(tmp_path / "learner.fsu").adapt(*examples),
    ):
        assert_equal(loaded.predict(examples[0]).probabilities, expected)


def test_unknown_name_raises_value_error():
    with pytest.raises(ValueError, match="no model called 'dino'"):
        fu.Pretrained("dino")


def test_transformers_model_returns_class_token_with_processor_normalization(tmp_path):
    config = transformers.ViTConfig(**TINY_VIT)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(image_mean=[0.5] * 3, image_std=[0.25] * 3).save_pretrained(tmp_path)
    model, images = transformers.ViTForImageClassification.from_pretrained(tmp_path), torch.rand(2, 3, 32, 32)
    for source in (model, transformers.ViTModel.from_pretrained(tmp_path)):
        torch.testing.assert_close(model.classifier(fu.Pretrained(source)(images)), model(4 * images - 2).logits)
    assert fu.Pretrained(model, size=48)(images).shape == (2, 8)


def make_tiny_vit():
    return torchvision.models.VisionTransformer(32, 16, 1, 2, 8, 8)


@pytest.mark.parametrize(
    ("make_model", "size", "features"),
    [
        (lambda: timm.create_model("vit_tiny_patch16_224", depth=1), None, 192),
        (lambda: timm.create_model("vit_tiny_patch16_224", depth=1), 48, 192),
        (lambda: timm.create_model("swin_tiny_patch4_window7_224", depths=(1, 1), num_heads=(3, 6)), 56, 192),
        (make_tiny_vit, None, 8),
        (lambda: torch.nn.DataParallel(make_tiny_vit()).cpu(), None, 8),
        (torchvision.models.squeezenet1_1, 32, 512),
        (lambda: torchvision.models.googlenet(init_weights=False, num_classes=2), 32, 1024),
    ],
    ids=["timm ViT", "resized ViT", "Swin", "torchvision ViT", "wrapped", "SqueezeNet", "auxiliary heads"],
)
def test_model_returns_features_in_training_mode(make_model, size, features):
    backbone = fu.Pretrained(make_model(), size=size, frozen=False)
    assert backbone.train()(torch.rand(2, 3, 20, 30)).shape == (2, features)


def test_unsupported_size_and_nan_weights_raise_value_error():
    with pytest.raises(ValueError, match="takes only size=32"):
        fu.Pretrained(make_tiny_vit(), size=64)
    features_only = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1), torch.nn.Linear(2, 2))
    torch.nn.init.constant_(features_only[1].weight, torch.nan)
    with pytest.raises(ValueError, match="normalisation="):
        fu.Pretrained(features_only)
    backbone = fu.Pretrained(torch.nn.Flatten(), normalisation=([0.5] * 3, [0.25] * 3))
    assert backbone(torch.ones(1, 1, 1, 1)).tolist() == [[2, 2, 2]]


def test_offline_without_cached_weights_raises_connection_error(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ConnectionError, match=r"model\.safetensors.*weights=.*from scratch"):
        fu.Pretrained("vit_small_patch14_dinov2.lvd142m")


def test_intermediate_features_match_pooled_block_outputs():
    vit, images = fu.Pretrained("test_vit", size=48, weights=False), torch.rand(2, 3, 48, 48)
    outputs = []
    for block in vit.model.blocks:
        block.register_forward_hook(lambda block, inputs, output: outputs.append(vit.model.norm(output)))
    actual = fu.nn.Summaries(vit, [("std", 4), ("mean", 2), ("class", 6)])(images)
    expected = [outputs[3][:, 1:].std(1, correction=0), outputs[1][:, 1:].mean(1), outputs[5][:, 0]]
    torch.testing.assert_close(actual, torch.cat(expected, 1))


@pytest.mark.parametrize(
    ("make_backbone", "shape"),
    [
        (lambda: fu.Pretrained("vit_tiny_r_s16_p8_224", size=64, weights=False), (64, 64)),
        (lambda: fu.Pretrained("deit_tiny_patch16_224", size=45, weights=False), (45, 45)),
        (lambda: fu.Pretrained(timm.create_model("vit_tiny_patch16_224", depth=1, img_size=40)), (40, 40)),
        (lambda: fu.Pretrained(timm.create_model("test_vit")), (37, 50)),
        (lambda: fu.Pretrained(timm.create_model("test_convnext")), (35, 34)),
        (lambda: fu.Pretrained(transformers.ViTModel(transformers.ViTConfig(**TINY_VIT)), size=60), (60, 60)),
    ],
    ids=["hybrid", "name", "fixed size", "dynamic size", "ConvNeXt", "transformers"],
)
def test_every_row_and_column_affects_features(make_backbone, shape):
    images = torch.rand(1, 3, *shape, requires_grad=True)
    features = make_backbone()(images)
    [gradient] = torch.autograd.grad(features, images, torch.randn_like(features))
    assert gradient.abs().sum((0, 1, 2)).all()
    assert gradient.abs().sum((0, 1, 3)).all()


def test_size_below_patch_size_raises_value_error():
    with pytest.raises(ValueError, match=r"patch size \(4, 4\), got 3x3"):
        fu.Pretrained("test_convnext", size=3, weights=False)(torch.rand(1, 3, 8, 8))


def compute_cropped_features(model, images):
    return model(images)


def compute_first_channel(model, images):
    return model(images).last_hidden_state[:, 0].flatten(1)


@pytest.mark.parametrize(
    ("make_model", "compute_expected"),
    [
        (
            lambda: timm.create_model("test_vit", num_classes=0, img_size=40, dynamic_img_size=False),
            compute_cropped_features,
        ),
        (lambda: transformers.SegformerModel(transformers.SegformerConfig(depths=[1] * 4)), compute_first_channel),
    ],
    ids=["partial patches", "no class token"],
)
def test_weights_without_revision_keep_their_features_through_save_and_load(make_model, compute_expected, tmp_path):
    def make_backbone():
        return fu.Pretrained(make_model(), size=40, normalisation=([0] * 3, [1] * 3))

    backbone, images = make_backbone(), torch.rand(2, 3, 40, 40)
    expected = compute_expected(backbone.model, images)
    backbone.load_state_dict({name: value for name, value in backbone.state_dict().items() if name != "revision"})
    fu.MetaLearner(fu.ProtoNet(backbone), device="cpu").save(tmp_path / "a.fsu")
    loaded = fu.MetaLearner.load(tmp_path / "a.fsu", backbone=make_backbone(), device="cpu")
    torch.testing.assert_close(loaded.method.backbone(images).flatten(1), expected)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext"])
def test_weights_file_loads_under_key_prefix(name, tmp_path):
    source = timm.create_model(name, num_classes=7)
    state = source.state_dict(prefix="model.encoder.") | {"model.projector.weight": torch.ones(2, 2)}
    torch.save({"state_dict": state}, tmp_path / "a.ckpt")
    source.reset_classifier(0)
    assert_equal(fu.Pretrained(name, weights=tmp_path / "a.ckpt").model.state_dict(), source.state_dict())


def test_weights_file_position_embedding_is_resized(tmp_path):
    source = timm.create_model("vit_tiny_patch16_224")
    save_file(source.state_dict(), tmp_path / "a.safetensors")
    model = fu.Pretrained("vit_tiny_patch16_224", size=32, weights=tmp_path / "a.safetensors").model
    assert model.pos_embed.shape == (1, 5, 192)
    assert_equal(model.blocks.state_dict(), source.blocks.state_dict())


@pytest.mark.parametrize(
    ("make_state", "message"),
    [
        (lambda: timm.create_model("test_vit", depth=5).state_dict(), "12 keys are missing"),
        (lambda: timm.create_model("test_vit", depth=7).state_dict(), "12 are unexpected"),
        (lambda: timm.create_model("test_vit", embed_dim=32).state_dict(), "size mismatch"),
        (lambda: timm.create_model("test_resnet").state_dict(), "does not match the architecture test_vit"),
        (lambda: torch.nn.ModuleList(timm.create_model("test_vit") for _ in range(2)).state_dict(), "each prefix"),
    ],
    ids=["shallower", "deeper", "narrower", "other architecture", "two models"],
)
def test_mismatched_weights_file_raises_value_error(make_state, message, tmp_path):
    save_file(make_state(), tmp_path / "a.safetensors")
    with pytest.raises(ValueError, match=message):
        fu.Pretrained("test_vit", weights=tmp_path / "a.safetensors")


def test_masked_autoencoder_encodes_all_patches_deterministically():
    config = transformers.ViTMAEConfig(**TINY_VIT, patch_size=8, decoder_num_hidden_layers=1, decoder_hidden_size=16)
    model, images = transformers.ViTMAEForPreTraining(config), torch.rand(2, 3, 48, 48, requires_grad=True)
    backbone = fu.Pretrained(model, size=48)
    assert_equal(backbone(images), backbone(images))
    assert torch.autograd.grad(backbone(images)[:, 0].sum(), images)[0].all()
    assert model.config.mask_ratio == 0.75


@pytest.mark.parametrize(
    ("make_model", "axes"),
    [
        (lambda: transformers.SegformerModel(transformers.SegformerConfig(depths=[1] * 4)), (2, 3)),
        (lambda: transformers.IJepaModel(transformers.IJepaConfig(**TINY_VIT)), 1),
    ],
    ids=["feature map", "no class token"],
)
def test_transformers_model_without_class_token_is_mean_pooled(make_model, axes):
    model, images = make_model().eval(), torch.rand(2, 3, 32, 32)
    backbone = fu.Pretrained(model, size=32, normalisation=([0] * 3, [1] * 3))
    torch.testing.assert_close(backbone(images), model(images).last_hidden_state.mean(axes))


@pytest.mark.parametrize(
    ("processor_name", "options"),
    [
        ("ViTImageProcessor", {"do_normalize": False, "rescale_factor": 1 / 127.5}),
        ("ViTImageProcessor", {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]}),
        ("EfficientNetImageProcessor", {"rescale_offset": True, "include_top": True}),
        ("MobileViTImageProcessor", {"do_center_crop": False}),
    ],
)
def test_preprocessing_matches_image_processor(processor_name, options, tmp_path):
    processor = getattr(transformers, processor_name)(do_resize=False, **options)
    processor.save_pretrained(tmp_path)
    transformers.ViTModel(transformers.ViTConfig(**TINY_VIT)).save_pretrained(tmp_path)
    backbone, images = (
        fu.Pretrained(transformers.ViTModel.from_pretrained(tmp_path)),
        torch.randint(256, (2, 3, 32, 32)),
    )
    expected = processor(list(images.byte()), return_tensors="pt")["pixel_values"].float()
    torch.testing.assert_close(backbone.preprocess_images(images / 255), expected, atol=1e-4, rtol=1e-4)


def test_unfreezing_a_fully_frozen_model_trains_all_parameters():
    backbone = fu.Pretrained(timm.create_model("test_resnet").requires_grad_(False), frozen=False)
    assert all(weight.requires_grad for weight in backbone.parameters())


@pytest.mark.parametrize(
    ("make_model", "feature_count"),
    [
        (lambda: timm.create_model("test_vit", depth=1), 64),
        (lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**TINY_VIT)), 8),
        (lambda: transformers.ViTModel(transformers.ViTConfig(**TINY_VIT | {"image_size": 64})), 8),
    ],
    ids=["timm", "transformers", "transformers without head"],
)
def test_maml_over_peft_model_adapts_and_trains_only_lora_weights(make_model, feature_count):
    model = peft.get_peft_model(make_model(), peft.LoraConfig(r=2, target_modules=["qkv", "value", "v_proj"]))
    method = fu.MAML(fu.Pretrained(model, size=32, frozen=False), feature_count, WAYS, inner_steps=2)
    initial_state, task = copy_state(method), make_random_task(shape=(3, 32, 32))
    expected_names = {name for name in initial_state if "lora_" in name or name.startswith("head.")}
    assert len(expected_names) == 4
    adapted = method.adapt(*task[:2])
    assert {name for name in adapted if not torch.equal(adapted[name][0], initial_state[name])} == expected_names
    fu.MetaLearner(method, device="cpu").fit([task], steps=2, progress=False)
    state = method.state_dict()
    assert {name for name in state if not torch.equal(state[name], initial_state[name])} == expected_names


def test_center_pooling_matches_a_gaussian_weighted_loop():
    summaries = fu.nn.Summaries(fu.Pretrained("test_vit", size=48, weights=False), [("center", 1)])
    maps = torch.rand(2, 4, 3, 5)
    total, expected = 0, 0
    for row, y in enumerate([-1, 0, 1]):
        for column, x in enumerate([-1, -0.5, 0, 0.5, 1]):
            weight = math.exp(-(x**2 + y**2) / (2 * 0.3**2))
            total, expected = total + weight, expected + weight * maps[:, :, row, column]
    torch.testing.assert_close(summaries.pool_maps({1: maps}, {})[0], expected / total)


@pytest.mark.parametrize(("row", "column"), [(1, 1), (4, 5), (7, 2), (0, 8)])
def test_foreground_pooling_returns_a_small_object_at_any_position(row, column):
    summaries = fu.nn.Summaries(
        fu.Pretrained("test_vit", size=48, weights=False), [("foreground", 1), ("foreground", 2)]
    )
    background, foreground = torch.randn(2, 16, 1, 1)
    maps = background + 0.1 * torch.randn(1, 16, 12, 12)
    maps[0, :, row : row + 3, column : column + 3] = foreground
    fine, coarse = summaries.pool_maps({1: maps, 2: torch.nn.functional.avg_pool2d(maps, 2)}, {})
    contrast = foreground.dist(background)
    assert fine[0].dist(foreground.flatten()) < 0.1 * contrast
    assert coarse[0].dist(foreground.flatten()) < 0.4 * contrast


def test_intermediate_features_of_a_convolutional_network_include_its_own_output():
    network, images = fu.Pretrained("test_resnet", size=64, weights=False), torch.rand(2, 3, 64, 64)
    outputs = []
    network.model.layer3.register_forward_hook(lambda block, inputs, output: outputs.append(output))
    actual = fu.nn.Summaries(network, [("mean", 4), ("class", 5)])(images)
    torch.testing.assert_close(actual, torch.cat([outputs[0].mean((2, 3)), network(images)], 1))


@pytest.mark.parametrize("size", [16, 64])
def test_intermediate_features_of_a_blank_image_have_finite_gradients(size):
    poolings = [(pooling, 5) for pooling in ("std", "center", "foreground")]
    summaries = fu.nn.Summaries(fu.Pretrained("test_resnet", size=size, weights=False), poolings)
    images = torch.zeros(1, 3, size, size, requires_grad=True)
    summaries(images).sum().backward()
    assert images.grad.isfinite().all()
