"""Multi-person 3D pose from one camera."""
