"""The torch layer: sampling, estimators, the head, critics and the update."""
