"""Where predictions come from: our models, the labels, a user's function, or files."""
