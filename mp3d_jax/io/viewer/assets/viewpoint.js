// Where the 3D view looks from: preset views, gliding between them, and orbiting.
// A "pose" looks at `target` from `distance` away, with a `turn` and a vertical `fov` in degrees.
"use strict";

const GLIDE_MS = 550;
const { degToRad, radToDeg, lerp, smootherstep } = THREE.MathUtils;
// Degrees round to the right of the camera, and up. Long lenses keep the last two near to scale.
const ANGLES = {
  overview: { azimuth: [28, -28, 42, -42, 58, -58], elevation: 21, fov: 34 },
  person: { azimuth: 30, elevation: 14, fov: 34 },
  side: { azimuth: 90, elevation: 6, fov: 14 },
  above: { azimuth: 0, elevation: 89.9, fov: 14 },
};

/** On a small screen the layers are in a menu, and one row of buttons is left. */
const isCompact = () => byId("menu").offsetParent !== null;

/** The nearest pose from these angles that has all `points` in view, clear of the buttons. */
function fittedPose({ azimuth, elevation, fov }, points, focus, room) {
  const turn = new THREE.Quaternion().setFromEuler(
    new THREE.Euler(degToRad(90 - elevation), 0, degToRad(azimuth), "ZYX"),
  );
  const inverse = turn.clone().invert();
  const seen = points.map((point) => point.clone().applyQuaternion(inverse));
  const perPixel = Math.tan(degToRad(fov / 2)) / room.y;
  const margins = isCompact() ? { x: 50, y: 130 } : { x: 90, y: 170 };
  const [x, y] = Object.entries(margins).map(([axis, margin]) => {
    const slope = perPixel * Math.max(room[axis] - margin, room[axis] / 2);
    const [high, low] = [1, -1].map((sign) =>
      seen.reduce((most, point) => Math.max(most, sign * point[axis] + slope * point.z), -Infinity),
    );
    return { middle: (high - low) / 2, back: (high + low) / (2 * slope) };
  });
  const depth = focus.clone().applyQuaternion(inverse).z;
  const target = new THREE.Vector3(x.middle, y.middle, depth).applyQuaternion(turn);
  return { target, turn, fov, distance: Math.max(Math.max(x.back, y.back) - depth, 1) };
}

/** The one of `poses` in which people are largest and hide each other least. */
function clearestPose(poses, people) {
  const merits = poses.map(({ target, turn, distance }) => {
    const inverse = turn.clone().invert();
    const figures = people
      .filter((person) => isKnown(person.centre))
      .map(({ worldCentre }) => {
        const { x, y, z } = worldCentre.clone().sub(target).applyQuaternion(inverse);
        const size = 1 / Math.max(distance - z, 1);
        return { x: x * size, y: y * size, size };
      });
    const hides = (a, b) =>
      a.size > b.size && Math.abs(a.x - b.x) < 0.6 * a.size && Math.abs(a.y - b.y) < 1.5 * a.size;
    return figures.reduce(
      (sum, b) => sum + b.size * (figures.some((a) => hides(a, b)) ? 0.2 : 1),
      0,
    );
  });
  return poses[merits.indexOf(Math.max(...merits))];
}

/** The pose of the camera that took the image, just wide enough for all of it. */
function cameraPose({ frame }, focus, room) {
  const slope = Math.max(
    ...frame.camera.rays.flatMap(({ x, y }) => [(Math.abs(x) * room.y) / room.x, Math.abs(y)]),
  );
  const axes = frame.toWorld.clone().scale(new THREE.Vector3(1, -1, -1));
  const distance = Math.max(focus.distanceTo(frame.eye), 1);
  return {
    target: new THREE.Vector3(0, 0, distance).applyMatrix4(frame.toWorld),
    turn: new THREE.Quaternion().setFromRotationMatrix(axes),
    fov: 2 * radToDeg(Math.atan(slope)),
    distance,
  };
}

class Viewpoint {
  /** `moved` is called whenever the view changes, and `grabbed` first if the user changed it. */
  constructor(canvas, moved, grabbed) {
    this.moved = moved;
    this.camera = new THREE.PerspectiveCamera();
    this.camera.up.set(0, 0, 1);
    this.camera.position.set(0, -1, 0);
    this.controls = new THREE.OrbitControls(this.camera, canvas);
    Object.assign(this.controls, { minDistance: 0.3, maxDistance: 5000, rotateSpeed: 0.7 });
    this.controls.addEventListener("change", () => {
      this.stop();
      grabbed();
      moved();
    });
  }

  get pose() {
    const { position, quaternion, fov } = this.camera;
    const { target } = this.controls;
    return {
      target: target.clone(),
      turn: quaternion.clone(),
      fov,
      distance: position.distanceTo(target),
    };
  }

  set pose({ target, turn, fov, distance }) {
    this.controls.target.copy(target);
    this.camera.quaternion.copy(turn);
    this.camera.position.set(0, 0, distance).applyQuaternion(turn).add(target);
    this.camera.fov = fov;
    this.moved();
  }

  stop() {
    cancelAnimationFrame(this.request);
    this.gliding = false;
  }

  /** `goal` gives the pose anew at each step, since a clip may be playing. */
  glide(goal) {
    this.stop();
    const from = this.pose;
    const start = performance.now();
    const still = matchMedia("(prefers-reduced-motion: reduce)").matches;
    const slopeOf = (fov) => Math.tan(degToRad(fov / 2));
    const step = () => {
      const to = goal();
      const share = still ? 1 : smootherstep(performance.now() - start, 0, GLIDE_MS);
      const fov = lerp(from.fov, to.fov, share);
      // What is in view changes evenly, whatever the lens does.
      const extent = lerp(from.distance * slopeOf(from.fov), to.distance * slopeOf(to.fov), share);
      this.gliding = share < 1;
      this.pose = {
        target: from.target.clone().lerp(to.target, share),
        turn: from.turn.clone().slerp(to.turn, share),
        fov,
        distance: extent / slopeOf(fov),
      };
      if (this.gliding) this.request = requestAnimationFrame(step);
    };
    step();
  }
}

/** Arrows orbit or pan, and plus and minus zoom. */
function steer(controls, event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const arrow = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[
    event.key
  ];
  if (arrow && (event.shiftKey || !controls.enableRotate))
    controls.pan(30 * arrow[0], 30 * arrow[1]);
  else if (arrow?.[0]) controls.rotateLeft(0.1 * arrow[0]);
  else if (arrow) controls.rotateUp(0.1 * arrow[1]);
  else if (event.key === "+" || event.key === "=") controls.dollyIn(0.85);
  else if (event.key === "-") controls.dollyOut(0.85);
  else return;
  event.preventDefault();
}
