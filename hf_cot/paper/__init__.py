"""What is published: the datasets that `make publish` builds, and the figures of Yao et al."""
