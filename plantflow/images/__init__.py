"""Finding, labelling, decoding and storing images."""
