// What the image and the 3D view share on screen: name tags, and finding who was clicked.
// A "mark" is a person with their joints as `points` in CSS pixels, NaN where out of sight.
"use strict";

const DARK = "#161920";
const FONT = getComputedStyle(document.body).fontFamily;

const fixed = (value, digits, unit = "") =>
  Number.isFinite(value) ? value.toFixed(digits) + unit : "–";
const boxOf = (points) => new THREE.Box2().setFromPoints(points.filter(isKnown));
const screenOf = ({ canvas }) =>
  new THREE.Box2(new THREE.Vector2(), new THREE.Vector2(canvas.clientWidth, canvas.clientHeight));
const isDimmed = (person, { frame, chosen }) =>
  person.id !== chosen && frame.people.some((other) => other.id === chosen);

/** An empty 2D context that draws in CSS pixels, as sharply as the screen can. */
function cleared(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** Nearer people come first. A tag that would cover another loses its distance, or is left out. */
function drawTags(context, marks, state) {
  const screen = screenOf(context);
  const crowd = state.shot.isCrowd;
  const height = crowd ? 17 : 21;
  const rank = ({ person }) => (person.id === state.chosen ? -1 : person.distance || 0);
  const taken = [];
  Object.assign(context, {
    font: `600 ${height - 7}px ${FONT}`,
    textAlign: "center",
    textBaseline: "middle",
  });
  for (const { person, points } of [...marks].sort((a, b) => rank(a) - rank(b))) {
    const figure = boxOf(points);
    if (!figure.intersectsBox(screen)) continue;
    const texts = [`#${person.id}`];
    if (person.distance && (!crowd || person.id === state.chosen)) {
      texts.unshift(`#${person.id}  ${fixed(person.distance, 1, " m")}`);
    }
    for (const text of texts) {
      const size = new THREE.Vector2(context.measureText(text).width + 0.6 * height, height);
      const half = size.clone().multiplyScalar(0.5);
      const lift = 6 + half.y + 0.03 * (figure.max.y - figure.min.y);
      const at = new THREE.Vector2((figure.min.x + figure.max.x) / 2, figure.min.y - lift);
      at.clamp(half, screen.max.clone().sub(half));
      const tag = new THREE.Box2().setFromCenterAndSize(at, size);
      if (taken.some((other) => other.intersectsBox(tag))) continue;
      taken.push(tag);
      context.globalAlpha = isDimmed(person, state) ? 0.45 : 1;
      context.fillStyle = person.colours[0];
      context.beginPath();
      context.roundRect(tag.min.x, tag.min.y, size.x, size.y, 5);
      context.fill();
      context.fillStyle = DARK;
      context.fillText(text, at.x, at.y + 1);
      break;
    }
  }
  context.globalAlpha = 1;
}

/** The id of whoever is under the pointer, or null. */
function idAt(marks, event) {
  const pointer = new THREE.Vector2(event.offsetX, event.offsetY);
  const gap = ({ points }) =>
    Math.min(...points.filter(isKnown).map((point) => point.distanceTo(pointer)));
  const hits = marks.filter(({ points }) => boxOf(points).distanceToPoint(pointer) < 14);
  return hits.sort((a, b) => gap(a) - gap(b))[0]?.person.id ?? null;
}
