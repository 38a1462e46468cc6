// The page's state, and the buttons and keys that change it.
"use strict";

class Viewer {
  constructor(scene) {
    this.shots = scene.shots;
    this.state = { shot: null, frame: null, image: null, chosen: null, layers: {} };
    this.main = document.querySelector("main");
    const choose = (id) => this.choose(id);
    this.photo = new Photo(scene.skeleton, choose);
    this.table = new Table(choose);
    this.space = Space.create(scene, choose);
    this.player = new Player((...shown) => this.show(...shown));

    byId("space-pane").classList.toggle("flat", !this.space);
    byId("no-webgl").hidden = Boolean(this.space);
    byId("anny").hidden = !scene.models.some(({ name }) => name === "anny");
    document.querySelector("[name=bodies]").parentElement.hidden = !scene.models.length;
    byId("partial").hidden = !scene.partial;
    byId("shots").hidden = this.shots.length < 2;
    this.shots.forEach(({ name, length, inVideo }, i) => {
      // The marks isolate the name, which may run from right to left.
      const cut = inVideo ? `  ·  shot ${inVideo}` : "";
      const frames = length > 1 ? `  ·  ${length} frames` : "";
      byId("shot").add(
        new Option(`${i + 1} / ${this.shots.length}  ·  \u2068${name}\u2069${cut}${frames}`),
      );
    });
    this.listen();
    this.open(0);
  }

  listen() {
    byId("shot").addEventListener("change", ({ target }) => this.open(target.selectedIndex));
    byId("previous").addEventListener("click", () => this.open(this.index - 1));
    byId("next").addEventListener("click", () => this.open(this.index + 1));
    byId("layers").addEventListener("change", () => this.draw());
    for (const button of byId("views").children) {
      button.addEventListener("click", () => this.space?.look(button.value));
    }
    byId("menu").addEventListener("click", ({ currentTarget: menu }) =>
      menu.setAttribute("aria-expanded", menu.getAttribute("aria-expanded") === "false"),
    );
    document.addEventListener("pointerdown", () => (this.pointing = true));
    document.addEventListener("keydown", (event) => this.press(event));
    const observer = new ResizeObserver(() => this.draw());
    for (const id of ["photo-pane", "space-pane"]) observer.observe(byId(id));
  }

  open(index) {
    this.index = byId("shot").selectedIndex = (index + this.shots.length) % this.shots.length;
    this.player.open(this.shots[this.index]);
  }

  show(shot, frame, image) {
    const before = { ...this.state };
    Object.assign(this.state, { shot, frame, image });
    if (shot !== before.shot) {
      const sample = shot.sample();
      this.state.chosen = null;
      this.table.open(sample);
      this.space?.open(shot, sample);
      this.main.style.setProperty("--aspect", frame.camera.width / frame.camera.height);
      this.main.style.setProperty("--rows", THREE.MathUtils.clamp(shot.mostPeople, 1, 4));
      this.main.hidden = byId("facts").hidden = false;
      byId("status").hidden = true;
      document.title = `${shot.name} – mp3d`;
    }
    // With several shots the list names this one, but not each photo of a sequence.
    byId("name").textContent = frame.name;
    byId("name").parentElement.hidden = this.shots.length > 1 && frame.name === shot.name;
    this.draw();
    before.image?.close();
  }

  choose(id) {
    const { state } = this;
    state.chosen = id === state.chosen ? null : id;
    this.space?.visit(state.frame.people.find((person) => person.id === state.chosen));
    this.draw();
  }

  draw() {
    const { frame, chosen } = this.state;
    if (!frame) return;
    for (const { name, checked } of byId("layers").querySelectorAll("input"))
      this.state.layers[name] = checked;
    this.state.picked = frame.people.find((person) => person.id === chosen);
    for (const part of [this.table, this.photo, this.space]) part?.draw(this.state);
  }

  press(event) {
    const { key, target } = event;
    if (key === "Tab") this.pointing = false;
    // Many keyboards type brackets with AltGr, which some systems report as Ctrl and Alt.
    const modified = event.metaKey || ((event.ctrlKey || event.altKey) && !"[]".includes(key));
    if (modified || event.defaultPrevented || byId("help").open || !this.state.frame) return;
    const { player } = this;
    const step = (by) =>
      player.shot.length > 1 ? player.seek(player.position + by) : this.open(this.index + by);
    const actions = {
      ",": () => step(-1),
      ".": () => step(1),
      "[": () => this.open(this.index - 1),
      "]": () => this.open(this.index + 1),
      "?": () => byId("help").showModal(),
      Escape: () => this.choose(null),
    };
    [...byId("views").children].forEach((button, i) => (actions[i + 1] = () => button.click()));
    // A control that was reached by Tab keeps the keys that work it. One that was clicked does not.
    const keeps = (selector) => !this.pointing && target.matches(selector);
    if (!target.matches("#slider, select"))
      Object.assign(actions, { ArrowLeft: actions[","], ArrowRight: actions["."] });
    if (!keeps("button, [type=checkbox]")) actions[" "] = () => player.play(!player.playing);
    if (keeps("select") || !actions[key]) return;
    // Some browsers work a control when Space is let go, whatever became of the press.
    if (key === " " && target.matches("button, [type=checkbox]")) target.blur();
    event.preventDefault();
    actions[key]();
  }
}

byId("open-help").addEventListener("click", () => byId("help").showModal());
const scene = readScene();
const viewer = scene.shots.length ? new Viewer(scene) : null;
if (!viewer) byId("status").textContent = "This scene has no frames.";
