"""Sources of images, their partitions, and skewed samples of them."""
