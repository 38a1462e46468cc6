// Linear blend skinning, as in models/body/skinning.py.
"use strict";

/** Adds a row of the quantised `directions` to `points` for each of the `amounts`. */
function displace(points, { step, integers }, amounts) {
  for (let row = 0; row * points.length < integers.length; row++) {
    const amount = amounts[row] * step;
    const start = row * points.length;
    for (let i = 0; i < points.length; i++) points[i] += amount * integers[start + i];
  }
  return points;
}

function rotationOf(axisAngle) {
  const angle = axisAngle.length();
  return new THREE.Matrix4().makeRotationAxis(axisAngle.normalize(), angle);
}

class BodyModel {
  constructor(record) {
    for (const name of ["pivots", "template", "weights", "garments"])
      this[name] = unpack(record[name]);
    for (const name of ["faces", "weightVertices"]) this[name] = unpack(record[name], Uint16Array);
    for (const name of ["pivotDirections", "shapeDirections", "poseDirections"]) {
      this[name] = { step: record[name].step, integers: unpack(record[name].integers, Int16Array) };
    }
    this.weightBones = unpack(record.weightBones, Uint8Array);
    this.parents = record.parents;
  }

  /** x, y, z of each vertex in the camera's frame. */
  vertices(body) {
    const shape = unpack(body.shape);
    const turns = unpackPoints(body.pose, THREE.Vector3, 3).map(rotationOf);
    const bent = turns.slice(1).flatMap((turn) => {
      const rows = new THREE.Matrix3().setFromMatrix4(turn).transpose().elements;
      return rows.map((entry, i) => (i % 4 ? entry : entry - 1));
    });
    const rest = displace(this.template.slice(), this.shapeDirections, shape);
    displace(rest, this.poseDirections, bent);

    const bones = this.transforms(turns, shape, unpack(body.placing));
    const posed = new Float32Array(rest.length);
    const point = new THREE.Vector3();
    this.weights.forEach((weight, i) => {
      const at = 3 * this.weightVertices[i];
      point.fromArray(rest, at).applyMatrix4(bones[this.weightBones[i]]);
      posed[at] += weight * point.x;
      posed[at + 1] += weight * point.y;
      posed[at + 2] += weight * point.z;
    });
    return posed;
  }

  /** For each bone, from the shaped body at rest to the camera's frame. */
  transforms(turns, shape, [x, y, z, scale]) {
    const pivots = displace(this.pivots.slice(), this.pivotDirections, shape);
    const placing = new THREE.Matrix4().makeScale(scale, scale, scale).setPosition(x, y, z);
    const bones = [];
    this.parents.forEach((parent, bone) => {
      const pivot = new THREE.Vector3().fromArray(pivots, 3 * bone);
      const aboutPivot = turns[bone]
        .clone()
        .setPosition(pivot.clone().sub(pivot.applyMatrix4(turns[bone])));
      bones.push(aboutPivot.premultiply(bones[parent] ?? placing));
    });
    return bones;
  }
}
