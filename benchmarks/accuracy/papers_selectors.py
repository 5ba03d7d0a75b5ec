"""The selector settings that Day et al. 2022 used on images, without their use of the queries' statistics."""

import fewshot_unsup as fu

# No self-attention, which is what their Omniglot FS+MN figures appear to use.
OMNIGLOT = fu.AttentionalFeatureSelector(repetitions=0, power=1)

# Its attention is nearly uniform, so it measures the dispersion of the class means. It fails on XOR.
TIERED_IMAGENET = fu.AttentionalFeatureSelector(
    attention="cosine",
    temperature=1,
    dispersion="std",
    rescale=False,
    power=0.5,
    spread_floor=0.1,
    weigh_standardised=False,
)
