"""The Gymnasium layer: the codecs between spaces and arrays."""
