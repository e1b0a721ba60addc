"""A conditional DCGAN for training sets of about a hundred images."""
