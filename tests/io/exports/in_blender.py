"""Opens BVH and GLB files with Blender's own importers, and saves what it shows in each frame.

    blender --background --python in_blender.py -- OUT FPS FRAMES FILE...

OUT.json gets each armature's joints and each mesh's extent, and OUT.png the middle frame of a GLB.
"""

import json
import sys
from pathlib import Path

import bpy
import numpy as np
from io_anim_bvh import import_bvh

# Debian 12's importers are older than its NumPy and its Python, and fail on any file without these.
np.bool = bool
import_bvh.open = lambda path, _: Path(path).open()  # noqa: SIM115


def y_up(point):
    return [point.x, point.z, -point.y]


def shown(thing):
    if thing.type == "ARMATURE":
        return {bone.name: y_up(thing.matrix_world @ bone.head) for bone in thing.pose.bones}
    mesh = thing.evaluated_get(bpy.context.evaluated_depsgraph_get()).data
    vertices = [y_up(thing.matrix_world @ vertex.co) for vertex in mesh.vertices]
    return [np.min(vertices, axis=0).tolist(), np.max(vertices, axis=0).tolist()]


def render(scene, path):
    bpy.ops.mesh.primitive_plane_add(size=40)
    bpy.ops.object.light_add(type="SUN", rotation=(0.7, 0.4, 0))
    bpy.context.object.data.energy = 3
    scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 4, False
    scene.render.resolution_x = scene.render.resolution_y = 400
    scene.render.filepath = path
    bpy.ops.render.render(write_still=True)


def main(out, fps, count, *paths):
    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene, frames = bpy.context.scene, []
    scene.render.fps = int(fps)
    for path in paths:
        if path.endswith(".bvh"):
            bpy.ops.import_anim.bvh(filepath=path, global_scale=0.01)
            for curve in bpy.context.object.animation_data.action.fcurves:
                for key in curve.keyframe_points:
                    key.co.x -= 1  # A BVH starts at frame 1, and a GLB at frame 0.
        else:
            bpy.ops.import_scene.gltf(filepath=path)
    for frame in range(int(count)):
        scene.frame_set(frame)
        frames.append({x.name: shown(x) for x in scene.objects if x.type in ("ARMATURE", "MESH")})
    Path(f"{out}.json").write_text(json.dumps(frames))
    if cameras := [thing for thing in scene.objects if thing.type == "CAMERA"]:
        scene.camera = cameras[0]
        scene.frame_set(int(count) // 2)
        render(scene, f"{out}.png")


if __name__ == "__main__":
    main(*sys.argv[sys.argv.index("--") + 1 :])
