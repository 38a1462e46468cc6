// The image with skeletons on it, drawn as viz/skeletons.py draws them. It needs no WebGL.
"use strict";

class Photo {
  constructor(skeleton, choose) {
    this.skeleton = skeleton;
    this.canvas = byId("photo");
    this.marks = [];
    this.canvas.addEventListener("click", (event) => choose(idAt(this.marks, event)));
    this.canvas.addEventListener("pointermove", (event) => {
      this.canvas.style.cursor = idAt(this.marks, event) === null ? "" : "pointer";
    });
  }

  draw(state) {
    const { frame, image, layers, picked } = state;
    const { width, height } = frame.camera;
    const context = cleared(this.canvas);
    const room = new THREE.Vector2(this.canvas.clientWidth, this.canvas.clientHeight);
    const zoom = Math.min(room.x / width, room.y / height);
    const size = new THREE.Vector2(width, height).multiplyScalar(zoom);
    const corner = room.sub(size).multiplyScalar(0.5);
    Object.assign(context, {
      fillStyle: "#2a2f3b",
      imageSmoothingQuality: "high",
      lineCap: "round",
    });
    if (image) context.drawImage(image, ...corner, ...size);
    else context.fillRect(...corner, ...size);

    this.marks = [...frame.people]
      .sort((a, b) => (b.distance || 0) - (a.distance || 0))
      .map((person) => ({
        person,
        // The image's integer coordinates are pixel centres; the canvas's are corners.
        points: person.pixels.map((xy) =>
          xy.clone().addScalar(0.5).multiplyScalar(zoom).add(corner),
        ),
      }));
    if (picked) this.spotlight(context, this.marks.find(({ person }) => person === picked).points);
    if (layers.skeletons) {
      for (const mark of this.marks)
        this.drawFigure(context, mark, isDimmed(mark.person, state) ? 0.3 : 1);
    }
    if (layers.labels) drawTags(context, this.marks, state);
    byId("no-image").hidden = Boolean(image);
    this.canvas.setAttribute("aria-label", `${frame.name}: ${headcount(frame.people)}`);
  }

  /** Darkens all but a white frame around these points. */
  spotlight(context, points) {
    const box = boxOf(points);
    if (box.isEmpty()) return;
    box.expandByScalar(5 + 0.03 * box.getSize(new THREE.Vector2()).length());
    Object.assign(context, { fillStyle: "#0f111699", strokeStyle: "#ffffff", lineWidth: 2 });
    context.beginPath();
    context.roundRect(...box.min, ...box.getSize(new THREE.Vector2()), 8);
    context.stroke();
    context.rect(0, 0, ...screenOf(context).max);
    context.fill("evenodd");
  }

  /** A canvas passes over coordinates that are NaN, so unknown joints need no care. */
  drawFigure(context, { person: { colours, seen }, points }, opacity) {
    const { bones, faint, shades, widths, torso } = this.skeleton;
    const span = Math.max(...boxOf(points).getSize(new THREE.Vector2()));
    const width = THREE.MathUtils.clamp(span / 55, 1.5, 5);
    const begin = (colour, alpha) => {
      Object.assign(context, {
        fillStyle: colour,
        strokeStyle: colour,
        globalAlpha: alpha * opacity,
      });
      context.beginPath();
    };
    const line = ([a, b], colour, lineWidth, alpha) => {
      begin(colour, alpha);
      context.lineWidth = lineWidth;
      context.moveTo(...points[a]);
      context.lineTo(...points[b]);
      context.stroke();
    };

    begin(colours[0], 0.28);
    for (const joint of torso) context.lineTo(...points[joint]);
    context.fill();
    const isSolid = ([a, b]) => seen[a] && seen[b];
    for (const bone of bones) {
      // A dark edge keeps the line visible on a photo of its own colour.
      if (isSolid(bone)) line(bone, DARK, width * widths[bone[1]] + 2, 0.6);
      else line(bone, colours[shades[bone[1]]], 0.7 * width * widths[bone[1]], faint);
    }
    for (const bone of bones.filter(isSolid))
      line(bone, colours[shades[bone[1]]], width * widths[bone[1]], 1);
    points.forEach((point, joint) => {
      begin(colours[shades[joint]], seen[joint] ? 1 : faint);
      context.arc(...point, (seen[joint] ? 0.85 : 0.6) * width * widths[joint], 0, 2 * Math.PI);
      context.fill();
    });
  }
}

function headcount({ length }) {
  return length ? `${length} ${length === 1 ? "person" : "people"}` : "Nobody found";
}
