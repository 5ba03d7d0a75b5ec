"""The handwriting recipe on Omniglot's validation classes, with low contrast, uneven light and color backgrounds."""

import argparse

import torch
import torch.nn.functional as F

import fewshot_unsup as fu
from benchmarks.records import format_seed_intervals, record_table


def sample_uniform(low, high, strokes):
    return torch.empty(len(strokes), 1, 1, 1).uniform_(low, high)


def sample_ramp(strokes):
    """Return a linear ramp from -1 to 1 across each image, in a random direction."""
    angle = sample_uniform(0, 2 * torch.pi, strokes)
    coordinates = torch.linspace(-1, 1, strokes.shape[3])
    return (angle.cos() * coordinates + angle.sin() * coordinates[:, None]) / (angle.cos().abs() + angle.sin().abs())


def sample_spot(strokes, width):
    """Return a Gaussian with peak 1 at a random location."""
    coordinates = torch.linspace(-1, 1, strokes.shape[3])
    center_x, center_y = sample_uniform(-1, 1, strokes), sample_uniform(-1, 1, strokes)
    distance = (coordinates - center_x) ** 2 + (coordinates[:, None] - center_y) ** 2
    return torch.exp(-distance / (2 * width**2))


def make_vignette(strokes):
    coordinates = torch.linspace(-1, 1, strokes.shape[3])
    return 1 - 0.3 * (coordinates**2 + coordinates[:, None] ** 2)


def sample_hard_shadow(strokes):
    return torch.where(sample_ramp(strokes) > sample_uniform(-0.5, 0.5, strokes), 0.6, 1)


def colorize_randomly(strokes):
    background = torch.empty(len(strokes), 3, 1, 1).uniform_(0.6, 1)
    foreground = torch.empty(len(strokes), 3, 1, 1).uniform_(0, 0.5)
    return fu.augment.Grayscale(1)(torch.lerp(background, foreground, strokes))[:, :1]


def add_noise(images, std):
    return images + std * torch.randn_like(images)


def dilate_strokes(strokes):
    """Dilate until nearly half of the glyphs are over 50% foreground."""
    return F.max_pool2d(strokes, 7, stride=1, padding=3)


# Each maps a foreground mask, 1 on a stroke and 0 elsewhere, to an image.
CONDITIONS = {
    "Clean": lambda strokes: strokes,
    "Pen on white paper": lambda strokes: 1 - strokes,
    "Pencil, 40% contrast": lambda strokes: 1 - 0.4 * strokes,
    "Pencil, 15% contrast, grey paper": lambda strokes: 0.7 - 0.15 * strokes,
    "Chalk on a board": lambda strokes: 0.25 + 0.4 * strokes,
    "Pressure fading to half": lambda strokes: 1 - strokes * (0.75 + 0.25 * sample_ramp(strokes)),
    "Coloured ink and paper": colorize_randomly,
    "Light fading to 40%": lambda strokes: (1 - strokes) * (0.7 + 0.3 * sample_ramp(strokes)),
    "A lamp's spot": lambda strokes: (1 - strokes) * (0.4 + 0.6 * sample_spot(strokes, 0.8)),
    "Pencil, corners darkened to 40%": lambda strokes: (1 - 0.4 * strokes) * make_vignette(strokes),
    "A hard-edged shadow": lambda strokes: (1 - strokes) * sample_hard_shadow(strokes),
    "A soft, round shadow": lambda strokes: (1 - strokes) * (1 - 0.4 * sample_spot(strokes, 0.5)),
    "Pencil in a hard-edged shadow": lambda strokes: (1 - 0.4 * strokes) * sample_hard_shadow(strokes),
    "Pencil in a soft, round shadow": lambda strokes: (1 - 0.4 * strokes) * (1 - 0.4 * sample_spot(strokes, 0.5)),
    "Chalk in fading light": lambda strokes: (0.2 + 0.7 * strokes) * (0.7 + 0.3 * sample_ramp(strokes)),
    "Pen, noise of 0.05": lambda strokes: add_noise(1 - strokes, 0.05),
    "Pen, noise of 0.1": lambda strokes: add_noise(0.8 - 0.7 * strokes, 0.1),
    "Pencil, fading light, noise of 0.02": lambda strokes: add_noise(
        (0.9 - 0.36 * strokes) * (0.8 + 0.2 * sample_ramp(strokes)), 0.02
    ),
    "Bold": lambda strokes: 1 - dilate_strokes(strokes),
}


def render_condition(condition, images):
    torch.manual_seed(0)
    return condition(images / 255).clamp(0, 1).mul(255).round().byte()


def compute_accuracy(learner, images, labels):
    return learner.evaluate(fu.LabeledTaskSampler(images, labels, ways=20, shots=1, queries=5), tasks=500).accuracy


def bypass_ink_layer(learner):
    [layer] = [module for module in learner.method.modules() if isinstance(module, fu.nn.Ink)]
    layer.register_forward_hook(lambda layer, inputs, output: inputs[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()

    train, validation, _ = fu.datasets.omniglot()
    rendered = [render_condition(condition, validation.images) for condition in CONDITIONS.values()]
    runs = []
    for seed in range(args.seeds):
        learner = fu.recipes.pretrain(train.images, "handwriting", steps=args.steps, seed=seed, progress=False)
        run = [compute_accuracy(learner, images, validation.labels) for images in rendered]
        # Thick strokes lose detail, so their reference is the same model on the true foreground mask.
        bypass_ink_layer(learner)
        runs.append([*run, compute_accuracy(learner, dilate_strokes(validation.images / 255), validation.labels)])
    rows = zip([*CONDITIONS, "Bold, given the true ink"], format_seed_intervals(runs), strict=True)
    record_table(
        "ink", [f"Omniglot, {args.steps} steps, {args.seeds} seeds", "20-way 1-shot"], [list(row) for row in rows]
    )
