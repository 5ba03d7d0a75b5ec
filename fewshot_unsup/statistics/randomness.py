"""Checks that an audit could be a simple random sample, which every interval assumes."""

import numpy as np
import scipy

# Shared by all the tests, so one honest audit in 2,000 is rejected.
_SIGNIFICANCE_LEVEL = 0.0005


def check_random_sample(probabilities: np.ndarray, sample_indices: np.ndarray) -> None:
    """Compare the sample with its population in confidence, position and predicted class.

    Args:
        probabilities: (n, classes) of the population, in file order.
        sample_indices: (m,) the audited rows.

    Raises:
        ValueError: If the sample differs from the population by more than chance explains.
    """
    image_count, class_count = probabilities.shape
    confidence = probabilities.max(1)
    predicted = probabilities.argmax(1)
    class_sizes = np.bincount(predicted, minlength=class_count)
    sample_class_sizes = np.bincount(predicted[sample_indices], minlength=class_count)
    distribution = scipy.stats.hypergeom(image_count, class_sizes, len(sample_indices))
    class_tails = np.minimum(distribution.cdf(sample_class_sizes), distribution.sf(sample_class_sizes - 1))
    trailing_count = image_count - 1 - sample_indices.max()
    omission_p_value = scipy.stats.hypergeom.pmf(0, image_count, trailing_count, len(sample_indices))
    p_values = {
        "come from one part of the file order": _compare_distributions(np.arange(image_count), sample_indices),
        "differ from the others in the model's confidence": _compare_distributions(confidence, sample_indices),
        "favor or avoid a predicted class": 2 * class_count * class_tails.min(),
        "omit the last images, which may have been added since": omission_p_value,
    }
    for symptom, p_value in p_values.items():
        if p_value * len(p_values) < _SIGNIFICANCE_LEVEL:
            raise ValueError(
                f"The {len(sample_indices)} audited images are not a random sample: they {symptom} "
                f"(p = {p_value:.1g}), so an estimate would be biased. Label all the images of predictions.audit(100)."
            )


def _compare_distributions(values: np.ndarray, sample_indices: np.ndarray) -> float:
    """Return a Kolmogorov-Smirnov p-value. It is conservative, since the population contains the sample."""
    return float(scipy.stats.ks_2samp(values[sample_indices], values, method="asymp").pvalue)
