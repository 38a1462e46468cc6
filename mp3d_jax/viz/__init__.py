"""Pictures of a scene: the overlay beside two 3D views, drawn with Pillow."""
