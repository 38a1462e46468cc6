"""From one person's features to 2D joints."""
