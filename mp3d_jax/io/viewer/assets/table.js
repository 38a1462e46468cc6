// The numbers: a row for each person, the picked one's card, and the camera's facts.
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
    this.body.addEventListener("click", ({ target }) => {
      // A drag across rows ends in a click on none of them.
      const row = target.closest("tr");
      if (row) choose(row.dataset.id);
    });
    byId("unpick").addEventListener("click", () => choose(null));
  }

  open(sample) {
    // One scale through the shot, so that a bar moves only when its person does.
    this.reach =
      1.05 * Math.max(1, ...sample.map((person) => person.distance + (person.distanceSd || 0)));
  }

  draw({ frame, picked }) {
    drawFacts(frame);
    drawCard(picked);
    byId("count").textContent = headcount(frame.people);
    byId("apart").textContent = picked ? `From #${picked.id}` : "";
    byId("invitation").hidden = !frame.people.length;
    // Rows are kept between frames, so that the keyboard's focus is too.
    const { rows } = this.body;
    while (rows.length > frame.people.length) this.body.deleteRow(-1);
    while (rows.length < frame.people.length) this.body.append(byId("row").content.cloneNode(true));
    [...frame.people]
      .sort((a, b) => a.id - b.id)
      .forEach((person, i) => this.fill(rows[i], person, frame, picked));
  }

  fill(row, person, frame, picked) {
    const { id, colours, distance, distanceSd, height, heightSource, score } = person;
    const button = row.querySelector("button");
    button.textContent = `#${id}`;
    button.setAttribute("aria-label", `Person ${id}`);
    button.setAttribute("aria-pressed", person === picked);
    row.dataset.id = id;
    row.classList.toggle("chosen", person === picked);
    const texts = {
      ".distance": withSd(distance, distanceSd, 1, " m"),
      ".apart":
        picked && person !== picked ? withSd(...between(frame, picked, person), 1, " m") : "",
      ".height span": fixed(height, 2, " m"),
      ".height small": height === null ? "" : (heightSource ?? "source unknown"),
      ".score": fixed(score, 2),
    };
    for (const [part, text] of Object.entries(texts)) row.querySelector(part).textContent = text;
    row.querySelector(".height").classList.toggle("unseen", heightSource === "assumed");
    row.querySelector(".range div").hidden = Boolean(picked) || !Number.isFinite(distance);
    row.style.setProperty("--colour", colours[0]);
    for (const [name, sign] of Object.entries({ "--near": -1, "--at": 0, "--far": 1 })) {
      const share = (distance + sign * (distanceSd || 0)) / this.reach;
      row.style.setProperty(name, `${100 * THREE.MathUtils.clamp(share, 0, 1)}%`);
    }
  }
}

function drawFacts({ camera, floorFound, eye }) {
  const { focal, focalSd, focalSource, fov, tilt, tiltSd } = camera;
  const shown = (sd) => (sd >= 0.5 ? sd : NaN);
  const texts = {
    focal: `${withSd(focal, shown(focalSd), 0, " px")}, ${FOCAL_SOURCES[focalSource]}`,
    fov: fixed(fov, 0, "°"),
    tilt: withSd(Math.abs(tilt), shown(tiltSd), 0, tilt < 0 ? "° up" : "° down"),
    floor: floorFound ? fixed(eye.z, 2, " m below the camera") : "not found; grid is a guess",
    "lens-source": FOCAL_SOURCES[focalSource],
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
  byId("tilt").parentElement.hidden = tilt === null;
  byId("lens-note").hidden = focalSource === "given";
}

function drawCard(person) {
  byId("card").hidden = !person;
  if (!person) return;
  byId("card").style.setProperty("--colour", person.colours[0]);
  byId("card-title").textContent = `#${person.id}`;
  for (const cell of byId("card").querySelectorAll("[data-joint]")) {
    const [degrees, seen] = person.flexion[cell.dataset.joint] ?? [null, true];
    const inferred = degrees !== null && !seen;
    cell.textContent = inferred ? `(${fixed(degrees, 0, "°")})` : fixed(degrees, 0, "°");
    cell.classList.toggle("unseen", inferred);
  }
}
