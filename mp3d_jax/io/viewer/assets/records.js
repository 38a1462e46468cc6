// Reads the records that records.py wrote. A frame is unpacked only when it is asked for.
"use strict";

function unpack(base64, Type = Float32Array) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Type(bytes.buffer);
}

function unpackPoints(base64, Vector, size) {
  const flat = unpack(base64);
  return Array.from({ length: flat.length / size }, (_, i) =>
    new Vector().fromArray(flat, i * size),
  );
}

const parse = (element) => JSON.parse(element.textContent);
const byId = (id) => document.getElementById(id);
const isKnown = (point) => Number.isFinite(point.lengthSq());

function readPerson(record, place) {
  return {
    ...record,
    place,
    joints: unpackPoints(record.joints, THREE.Vector3, 3),
    centre: new THREE.Vector3(...unpack(record.centre)),
    distance: record.distance ?? NaN,
    distanceSd: record.distanceSd ?? NaN,
    pixels: unpackPoints(record.pixels, THREE.Vector2, 2),
    seen: unpack(record.seen, Uint8Array),
  };
}

function readCamera(record) {
  const rays = unpackPoints(record.grid, THREE.Vector2, 2);
  return { ...record, rays, known: rays.every(isKnown) };
}

/** The metres between two people of a frame, and their standard deviation. */
function between({ pairs }, a, b) {
  const [row, column] = [Math.max(a.place, b.place), Math.min(a.place, b.place)];
  return [...pairs[(row * (row - 1)) / 2 + column]];
}

class Shot {
  constructor(record) {
    Object.assign(this, record);
    this.area = new THREE.Box2(
      ...[record.low, record.high].map((corner) => new THREE.Vector2(...unpack(corner))),
    );
    this.isCrowd = record.mostPeople > 8;
    this.elements = { frame: [], image: [] };
  }

  get length() {
    return this.elements.frame.length;
  }

  frame(position) {
    const record = parse(this.elements.frame[position]);
    const toWorld = new THREE.Matrix4().fromArray(unpack(record.toWorld));
    const people = record.people.map(readPerson);
    for (const person of people) {
      person.world = person.joints.map((joint) => joint.clone().applyMatrix4(toWorld));
      person.worldCentre = person.centre.clone().applyMatrix4(toWorld);
    }
    const eye = new THREE.Vector3().setFromMatrixPosition(toWorld);
    const camera = readCamera(record.camera);
    const pairs = unpackPoints(record.pairs, THREE.Vector2, 2);
    return { ...record, position, camera, people, pairs, toWorld, eye };
  }

  /** Everyone but far outliers, in frames from all through the shot. Views are fitted to them. */
  sample() {
    const count = Math.min(this.length, 40);
    const step = (this.length - 1) / Math.max(count - 1, 1);
    return Array.from({ length: count }, (_, i) => this.frame(Math.round(i * step)))
      .flatMap((frame) => frame.people)
      .filter((person) => isKnown(person.centre) && this.area.containsPoint(person.worldCentre));
  }

  /** Resolves to null where there is none, or the browser cannot decode it. */
  async image(position) {
    const { webp } = parse(this.elements.image[position]);
    if (!webp) return null;
    const blob = new Blob([unpack(webp, Uint8Array)], { type: "image/webp" });
    return createImageBitmap(blob).catch(() => null);
  }
}

function readSkeleton({ joints, bones, faint }) {
  const torso = ["left_shoulder", "right_shoulder", "right_hip", "left_hip"];
  return {
    bones,
    faint,
    shades: joints.map((name) => Number(name.startsWith("left_"))),
    widths: joints.map((name) => (/(nose|_eye|_ear)$/.test(name) ? 0.45 : 1)),
    torso: torso.every((name) => joints.includes(name))
      ? torso.map((name) => joints.indexOf(name))
      : [],
  };
}

function readScene() {
  const scene = { models: [], shots: [] };
  for (const element of document.querySelectorAll("script[data-kind]")) {
    const { kind } = element.dataset;
    if (kind === "skeleton") scene.skeleton = readSkeleton(parse(element));
    else if (kind === "result") Object.assign(scene, parse(element));
    else if (kind === "model") scene.models.push(parse(element));
    else if (kind === "shot") scene.shots.push(new Shot(parse(element)));
    else scene.shots.at(-1).elements[kind].push(element);
  }
  return scene;
}
