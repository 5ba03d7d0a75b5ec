"""Self-supervised learning, active learning and semi-supervised classification on a pool's features."""
