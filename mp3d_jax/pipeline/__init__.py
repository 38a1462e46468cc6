"""The two passes of the estimator: pixels to 2D joints, and 2D joints to a scene."""
