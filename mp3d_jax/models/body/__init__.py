"""Body meshes: linear blend skinning, and MubyNet's auto-encoder from joints to pose and shape."""
