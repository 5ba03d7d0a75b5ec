"""Draws docs/images/decay.png: the decay of irrelevant features under self-attention."""

from pathlib import Path

import matplotlib.pyplot as plt

import fewshot_unsup as fu

sampler = fu.sampling.BooleanTaskSampler(bits=10, active=3, repeats=20, batch_size=1)
task, active = sampler.draw(0), sampler.active_bits(0)[0]
order = [*active.tolist(), *(bit for bit in range(10) if bit not in active)]
strings, labels = task.support_x[0][:, order], task.support_y[0]
rows = (8 * labels + (strings[:, :3] > 0).long() @ labels.new_tensor([4, 2, 1])).argsort()

figure, axes = plt.subplots(1, 5, figsize=(10, 3.4), sharey=True, layout="constrained")
for axis, repetitions in zip(axes, [0, 1, 2, 3, 5], strict=True):
    attended = fu.AttentionalFeatureSelector(repetitions, temperature=1).attend(strings, labels)
    image = axis.imshow(attended[rows], cmap="RdBu", vmin=-1.2, vmax=1.2, aspect="auto", interpolation="nearest")
    axis.axvline(2.5, color="black"), axis.axhline(79.5, color="black")
    axis.set_xticks([1, 6], ["active", "irrelevant"]), axis.set_yticks([40, 120], ["even", "odd"])
    axis.set_title(f"repetitions = {repetitions}")
figure.colorbar(image, label="feature value")
figure.savefig(Path(__file__).parents[2] / "docs/images/decay.png", dpi=90)
