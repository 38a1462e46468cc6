"""Photos, videos and folders, as pixels."""
