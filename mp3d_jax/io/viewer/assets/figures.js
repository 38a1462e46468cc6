// The people in 3D: skeletons or bodies, their shadows, and their error bars.
// The world's axes are x right, y ahead and z up, in metres from the floor under the camera.
"use strict";

// Drawn in this order before all else, without depth, so that the floor never hides anyone.
const UNDER = { backdrop: -4, floor: -3, shadows: -2, rings: -1 };
const SHADOW = "#14171f";
const MANNEQUIN = "#c8d2e4";
const DENIM = "#3b4f85";
const ALONG_Y = new THREE.Vector3(0, 1, 0);
const FLATTEN = new THREE.Matrix4().makeScale(1, 1, 1e-6);

const onFloor = (point) => point.clone().setZ(0);

/** The near and the far end of a person's error bar. */
function intervalOf({ worldCentre, distance, distanceSd }, eye) {
  const spread = Math.min(distanceSd / distance, 1);
  return [1 - spread, 1 + spread].map((share) => eye.clone().lerp(worldCentre, share));
}

/** Many copies of one shape in one draw call. It grows as needed. */
class Batch extends THREE.Group {
  constructor(geometry, material, order = 0) {
    super();
    Object.assign(this, { parts: [geometry, material], order, copies: [] });
  }

  ball(at, radius, colour) {
    this.copies.push([
      new THREE.Matrix4().makeScale(radius, radius, radius).setPosition(at),
      colour,
    ]);
  }

  rod(from, to, radius, colour) {
    const along = to.clone().sub(from);
    const size = new THREE.Vector3(radius, along.length() + 1e-6, radius);
    const turn = new THREE.Quaternion().setFromUnitVectors(ALONG_Y, along.normalize());
    this.copies.push([new THREE.Matrix4().compose(from.clone().lerp(to, 0.5), turn, size), colour]);
  }

  /** Shows the copies given since the last call, but for those with unknown coordinates. */
  commit() {
    const copies = this.copies
      .splice(0)
      .filter(([matrix]) => matrix.elements.every(Number.isFinite));
    this.visible = copies.length > 0;
    if (!this.visible) return;
    if (copies.length > (this.mesh?.instanceMatrix.count ?? 0)) {
      this.mesh?.removeFromParent().dispose();
      this.mesh = new THREE.InstancedMesh(...this.parts, 2 * copies.length);
      this.add(Object.assign(this.mesh, { frustumCulled: false, renderOrder: this.order }));
    }
    copies.forEach(([matrix, colour], i) => {
      this.mesh.setMatrixAt(i, matrix);
      this.mesh.setColorAt(i, new THREE.Color(colour));
    });
    this.mesh.count = copies.length;
    this.mesh.instanceMatrix.needsUpdate = this.mesh.instanceColor.needsUpdate = true;
  }
}

/** One body with its shadow, dressed as in viz/meshes.py. */
class Mannequin extends THREE.Group {
  constructor(model) {
    super();
    this.model = model;
    // A texel for each garment, never blended, so that hems are sharp.
    this.wardrobe = new THREE.DataTexture(new Uint8Array(16).fill(255), 4, 1);
    this.wardrobe.colorSpace = THREE.SRGBColorSpace;
    const uv = Float32Array.from(
      [...model.garments].flatMap((garment) => [(garment + 0.5) / 4, 0.5]),
    );
    const geometry = new THREE.BufferGeometry()
      .setIndex(new THREE.BufferAttribute(model.faces, 1))
      .setAttribute("position", new THREE.BufferAttribute(model.template.slice(), 3))
      .setAttribute("uv", new THREE.BufferAttribute(uv, 2));
    this.skin = new THREE.Mesh(
      geometry,
      new THREE.MeshPhongMaterial({ map: this.wardrobe, shininess: 18 }),
    );
    this.shadow = new THREE.Mesh(
      geometry,
      new THREE.MeshBasicMaterial({ color: SHADOW, depthWrite: false }),
    );
    this.shadow.renderOrder = UNDER.shadows;
    for (const mesh of [this.skin, this.shadow]) {
      this.add(Object.assign(mesh, { frustumCulled: false, matrixAutoUpdate: false }));
    }
  }

  pose({ body, colours }, toWorld, dimmed) {
    const { geometry, material } = this.skin;
    if (body !== this.body) {
      this.body = body;
      geometry.attributes.position.copyArray(this.model.vertices(body)).needsUpdate = true;
      geometry.computeVertexNormals();
      geometry.boundingSphere = new THREE.Sphere(new THREE.Vector3(...unpack(body.placing)));
      [MANNEQUIN, colours[0], DENIM, MANNEQUIN].forEach((colour, i) => {
        this.wardrobe.image.data.set(
          colour.match(/\w\w/g).map((hex) => parseInt(hex, 16)),
          4 * i,
        );
      });
      this.wardrobe.needsUpdate = true;
    }
    material.color.setScalar(dimmed ? 0.2 : 1);
    this.skin.matrix.copy(toWorld);
    this.shadow.matrix.multiplyMatrices(FLATTEN, toWorld);
  }
}

class Figures extends THREE.Group {
  constructor({ skeleton, models }) {
    super();
    this.skeleton = skeleton;
    this.pools = models.map((record) => ({ model: new BodyModel(record), mannequins: [] }));
    const rod = new THREE.CylinderGeometry(1, 1, 1, 12, 1, true);
    const ball = new THREE.SphereGeometry(1, 14, 10);
    const through = (opacity) => ({ transparent: true, depthWrite: false, opacity });
    const solid = new THREE.MeshPhongMaterial({ shininess: 40 });
    const faint = new THREE.MeshPhongMaterial(through(0.8 * skeleton.faint));
    const flat = new THREE.MeshBasicMaterial({ depthWrite: false });
    const bar = new THREE.MeshBasicMaterial(through(0.42));
    this.batches = {
      bones: new Batch(rod, solid),
      joints: new Batch(ball, solid),
      faintBones: new Batch(rod, faint),
      faintJoints: new Batch(ball, faint),
      bars: new Batch(rod, bar),
      barEnds: new Batch(ball, bar),
      shadows: new Batch(rod, flat, UNDER.shadows),
      rings: new Batch(new THREE.RingGeometry(0.93, 1, 48), flat, UNDER.rings),
    };
    this.add(...Object.values(this.batches));
  }

  /** Through the camera, shadows and bars would only smudge the image. */
  update(state, throughCamera) {
    const { frame, layers, shot } = state;
    const radius = THREE.MathUtils.clamp(shot.area.max.length() / 500, 0.024, 0.05);
    const grounded = layers.floor && !throughCamera;
    for (const pool of this.pools) {
      pool.used = 0;
      for (const mannequin of pool.mannequins) mannequin.visible = false;
    }
    for (const person of frame.people.filter(({ centre }) => isKnown(centre))) {
      const dimmed = isDimmed(person, state);
      const colours = person.colours.map((colour) =>
        new THREE.Color(colour).multiplyScalar(dimmed ? 0.2 : 1),
      );
      if (person.body && layers.bodies) {
        const mannequin = this.nextMannequin(this.pools[person.body.model]);
        mannequin.pose(person, frame.toWorld, dimmed);
        mannequin.shadow.visible = grounded;
      } else if (layers.skeletons) {
        this.addSkeleton(person, colours, radius, grounded);
      }
      const inCrowd = shot.isCrowd && person !== state.picked;
      if (grounded) this.addFooting(person, colours[0], radius, inCrowd);
      if (grounded && person === state.picked)
        this.batches.rings.ball(onFloor(person.worldCentre), 0.46, "#ffffff");
      if (layers.intervals && !throughCamera && !dimmed)
        this.addInterval(person, state, radius, inCrowd);
    }
    for (const batch of Object.values(this.batches)) batch.commit();
  }

  nextMannequin(pool) {
    const mannequin = (pool.mannequins[pool.used++] ??= new Mannequin(pool.model));
    if (!mannequin.parent) this.add(mannequin);
    return Object.assign(mannequin, { visible: true });
  }

  addSkeleton({ world, seen }, colours, radius, grounded) {
    const { bones, joints, faintBones, faintJoints, shadows } = this.batches;
    const { shades, widths } = this.skeleton;
    for (const [a, b] of this.skeleton.bones) {
      const [batch, size] = seen[a] && seen[b] ? [bones, 1] : [faintBones, 0.8];
      batch.rod(world[a], world[b], size * radius * widths[b], colours[shades[b]]);
      if (grounded) shadows.rod(onFloor(world[a]), onFloor(world[b]), 1.3 * radius, SHADOW);
    }
    world.forEach((joint, i) => {
      const [batch, size] = seen[i] ? [joints, 1.5] : [faintJoints, 1.1];
      batch.ball(joint, size * radius * widths[i], colours[shades[i]]);
    });
  }

  /** Without a plumb line, someone above the floor would seem to stand further back on it. */
  addFooting({ world, worldCentre }, colour, radius, inCrowd) {
    const lowest = worldCentre.clone().setZ(Math.min(...world.filter(isKnown).map(({ z }) => z)));
    if (!inCrowd)
      this.batches.rings.ball(onFloor(lowest), 0.36, colour.clone().multiplyScalar(0.55));
    if (Math.abs(lowest.z) > 0.25)
      this.batches.bars.rod(onFloor(lowest), lowest, 0.35 * radius, colour);
  }

  addInterval(person, { frame, layers }, radius, inCrowd) {
    const { bars, barEnds } = this.batches;
    const [near, far] = intervalOf(person, frame.eye);
    const thickness = (inCrowd ? 0.4 : 0.8) * radius;
    bars.rod(near, far, thickness, person.colours[0]);
    for (const end of [near, far]) barEnds.ball(end, 2 * thickness, person.colours[0]);
    if (layers.camera && !inCrowd) bars.rod(frame.eye, near, 0.2 * radius, person.colours[0]);
  }
}
