// The numbers: a row for each person, and the camera's facts in the header.
"use strict";

const FOCAL_SOURCES = {
  given: "as given",
  exif: "from EXIF",
  estimated: "estimated",
  assumed: "assumed",
};

class Table {
  constructor(choose) {
    this.body = byId("people");
    this.body.addEventListener("click", (event) => choose(event.target.closest("tr").dataset.id));
  }

  open(shot, sample) {
    const { focal, focalSd, focalSource, fov } = shot.camera;
    const spread = focalSd >= 0.5 ? ` ± ${fixed(focalSd, 0)}` : "";
    byId("focal").textContent = `${fixed(focal, 0)}${spread} px, ${FOCAL_SOURCES[focalSource]}`;
    byId("fov").textContent = fixed(fov, 0, "°");
    // One scale through the shot, so that a bar moves only when its person does.
    this.reach =
      1.05 * Math.max(1, ...sample.map((person) => person.distance + (person.distanceSd || 0)));
  }

  draw({ frame, chosen }) {
    byId("floor").textContent = frame.floorFound
      ? `${fixed(frame.eye.z, 2, " m")} below the camera`
      : "not found; grid is a guess";
    byId("count").textContent = headcount(frame.people);
    // Rows are kept between frames, so that the keyboard's focus is too.
    const { rows } = this.body;
    while (rows.length > frame.people.length) this.body.deleteRow(-1);
    while (rows.length < frame.people.length) this.body.append(byId("row").content.cloneNode(true));
    [...frame.people]
      .sort((a, b) => a.id - b.id)
      .forEach((person, i) => this.fill(rows[i], person, person.id === chosen));
  }

  fill(row, { id, colours, distance, distanceSd, height, score }, isChosen) {
    const spread = Number.isFinite(distanceSd) ? ` ± ${fixed(distanceSd, 1)}` : "";
    const button = row.querySelector("button");
    button.textContent = `#${id}`;
    button.setAttribute("aria-label", `Person ${id}`);
    button.setAttribute("aria-pressed", isChosen);
    row.dataset.id = id;
    row.classList.toggle("chosen", isChosen);
    row.querySelector(".distance").textContent = fixed(distance, 1, `${spread} m`);
    row.querySelector(".height").textContent = fixed(height, 2, " m");
    row.querySelector(".score").textContent = fixed(score, 2);
    row.querySelector(".range div").hidden = !Number.isFinite(distance);
    row.style.setProperty("--colour", colours[0]);
    for (const [name, sign] of [
      ["--near", -1],
      ["--at", 0],
      ["--far", 1],
    ]) {
      const share = (distance + sign * (distanceSd || 0)) / this.reach;
      row.style.setProperty(name, `${100 * THREE.MathUtils.clamp(share, 0, 1)}%`);
    }
  }
}
