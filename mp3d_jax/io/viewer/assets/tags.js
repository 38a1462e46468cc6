// What the image and the 3D view share on screen: name tags, and finding who was clicked.
// A "mark" is a person with their joints as `points` in CSS pixels, NaN where out of sight.
// Once its name tag is drawn, it also has that `tag` as a box.
"use strict";

const DARK = "#161920";
const FONT = getComputedStyle(document.body).fontFamily;

const fixed = (value, digits, unit = "") =>
  Number.isFinite(value) ? value.toFixed(digits) + unit : "–";
const withSd = (value, sd, digits, unit) =>
  fixed(value, digits, (Number.isFinite(sd) ? ` ± ${fixed(sd, digits)}` : "") + unit);
const boxOf = (points) => new THREE.Box2().setFromPoints(points.filter(isKnown));
const screenOf = ({ canvas }) =>
  new THREE.Box2(new THREE.Vector2(), new THREE.Vector2(canvas.clientWidth, canvas.clientHeight));
const isDimmed = (person, { picked }) => Boolean(picked) && person !== picked;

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
  const crowd = state.shot.isCrowd || (screen.max.x < 450 && marks.length > 2);
  const height = crowd ? 17 : 21;
  const rank = ({ person }) => (person === state.picked ? -1 : person.distance || 0);
  const taken = [];
  Object.assign(context, {
    font: `600 ${height - 7}px ${FONT}`,
    textAlign: "center",
    textBaseline: "middle",
  });
  for (const mark of [...marks].sort((a, b) => rank(a) - rank(b))) {
    const { person, points } = mark;
    const figure = boxOf(points);
    if (!figure.intersectsBox(screen)) continue;
    const texts = [`#${person.id}`];
    // Beside a line to the picked person, the distance from the camera would be misread.
    if (person.distance && (state.picked ? person === state.picked : !crowd)) {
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
      taken.push((mark.tag = tag));
      context.globalAlpha = isDimmed(person, state) ? 0.6 : 1;
      context.fillStyle = person.colours[0];
      context.beginPath();
      context.roundRect(tag.min.x, tag.min.y, size.x, size.y, 5);
      context.fill();
      Object.assign(context, { strokeStyle: "#ffffff", lineWidth: 2.5 });
      if (person === state.picked) context.stroke();
      context.fillStyle = DARK;
      context.fillText(text, at.x, at.y + 1);
      break;
    }
  }
  context.globalAlpha = 1;
}

/** Dashed lines from the picked person to the three nearest others, with their lengths. */
function drawDistances(context, toScreen, { frame, picked }) {
  const others = frame.people
    .filter((other) => other !== picked)
    .map((other) => [other, ...between(frame, picked, other)])
    .filter(([, metres]) => Number.isFinite(metres))
    .sort((a, b) => a[1] - b[1])
    .slice(0, 3);
  Object.assign(context, { font: `13px ${FONT}`, textAlign: "center", textBaseline: "middle" });
  const screen = screenOf(context);
  const labels = [];
  for (const [other, metres, sd] of others) {
    const along = (share) => toScreen(picked.worldCentre.clone().lerp(other.worldCentre, share));
    Object.assign(context, { strokeStyle: "#ffffffb0", lineWidth: 1.5 });
    context.setLineDash([5, 4]);
    context.beginPath();
    for (const share of [0, 0.1, 0.5, 1]) context.lineTo(...along(share));
    context.stroke();
    context.setLineDash([]);
    const text = withSd(metres, sd, 1, " m");
    const size = new THREE.Vector2(context.measureText(text).width + 10, 20);
    const box = [0.5, 0.8, 0.3, 0.1]
      .map((share) => new THREE.Box2().setFromCenterAndSize(along(share), size))
      .find(
        (box) => screen.containsBox(box) && !labels.some(([taken]) => taken.intersectsBox(box)),
      );
    if (box) labels.push([box, text, other.colours[0]]);
  }
  for (const [box, text, colour] of labels) {
    context.fillStyle = DARK;
    context.fillRect(...box.min, ...box.getSize(new THREE.Vector2()));
    context.fillStyle = colour;
    context.fillText(text, ...box.getCenter(new THREE.Vector2()));
  }
}

/** The id of whoever is under the pointer, or null. A tag lies on top of everyone. */
function idAt(marks, event) {
  const pointer = new THREE.Vector2(event.offsetX, event.offsetY);
  const tagged = marks.find(({ tag }) => tag?.containsPoint(pointer));
  if (tagged) return tagged.person.id;
  const gap = ({ points }) =>
    Math.min(...points.filter(isKnown).map((point) => point.distanceTo(pointer)));
  const hits = marks.filter(({ points }) => boxOf(points).distanceToPoint(pointer) < 14);
  return hits.sort((a, b) => gap(a) - gap(b))[0]?.person.id ?? null;
}
