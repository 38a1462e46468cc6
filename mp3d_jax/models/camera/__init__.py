"""Networks that estimate the focal length and the direction of gravity."""
