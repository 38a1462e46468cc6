"""Other tools' keypoints, boxes and camera calibrations."""
