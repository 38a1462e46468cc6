// The 3D view. It puts the parts together, and draws only when something has changed.
"use strict";

class Space {
  /** Null without WebGL. */
  static create(scene, choose) {
    const context = byId("space").getContext("webgl2", { antialias: true });
    return context && new Space(context, scene, choose);
  }

  constructor(context, scene, choose) {
    const { canvas } = context;
    this.canvas = canvas;
    this.renderer = new THREE.WebGLRenderer({ canvas, context });
    this.renderer.setClearColor("#191c25");
    this.viewpoint = new Viewpoint(
      canvas,
      () => this.invalidate(),
      () => this.grabbed(),
    );
    this.magnifier = new Magnifier(canvas, () => this.invalidate());
    canvas.addEventListener("keydown", (event) =>
      steer((this.view === "camera" ? this.magnifier : this.viewpoint).controls, event),
    );
    this.parts = { figures: new Figures(scene), ground: new Ground(), frustum: new Frustum() };
    // The lamp rides above and to the left of the viewer, so no side of anyone is dark.
    const { camera } = this.viewpoint;
    const lamp = new THREE.DirectionalLight("#ffffff", 2.1);
    lamp.position.set(-0.5, 0.8, 1);
    camera.add(lamp, lamp.target);
    const sky = new THREE.HemisphereLight("#ffffff", "#555a6b", 1.25);
    sky.position.set(0, 0, 1);
    this.world = new THREE.Scene().add(camera, sky, ...Object.values(this.parts));

    this.marks = [];
    this.preset = this.view = "overview";
    let pressed;
    canvas.addEventListener("pointerdown", (event) => (pressed = event));
    canvas.addEventListener("click", (event) => {
      if (pressed && Math.hypot(event.x - pressed.x, event.y - pressed.y) < 4)
        choose(idAt(this.marks, event));
    });
    canvas.addEventListener("webglcontextrestored", () => this.invalidate());
  }

  get room() {
    return new THREE.Vector2(this.canvas.clientWidth || 1, this.canvas.clientHeight || 1);
  }

  open(shot, sample) {
    this.sample = sample;
    this.focus = new THREE.Vector3(...shot.area.getCenter(new THREE.Vector2()), 1);
    this.parts.frustum.open(shot, sample);
    this.view = this.preset;
    this.magnifier.reset();
    this.viewpoint.stop();
  }

  draw(state) {
    this.state = state;
    const { camera } = state.frame;
    this.parts.frustum.fit(camera);
    document.querySelector("#views [value=camera]").disabled = !camera.known;
    if (this.preset === "camera" && !camera.known) this.preset = this.view = "overview";
    // A chosen person is not followed, since the floor would then seem to slide.
    if (this.view === this.preset && !this.viewpoint.gliding)
      this.viewpoint.pose = this.poseOf(this.view);
    this.stale = true;
    this.render();
  }

  look(preset) {
    this.preset = this.view = preset;
    this.magnifier.reset();
    this.viewpoint.glide(() => this.poseOf(preset));
  }

  /** Goes to a person, or with none, back to the view before. That through the camera stays. */
  visit(person) {
    if (person && isKnown(person.centre) && this.view !== "camera") {
      const { world, worldCentre } = person;
      const around = [-1.3, 1.2].map((z) => worldCentre.clone().setZ(worldCentre.z + z));
      const azimuth = ANGLES.person.azimuth - radToDeg(Math.atan2(worldCentre.x, worldCentre.y));
      // With their nearest neighbour, if the distance between the two can be shown at a fair size.
      const [neighbour] = this.state.frame.people
        .filter((other) => other !== person && other.centre.distanceTo(person.centre) < 4)
        .sort((a, b) => a.centre.distanceTo(person.centre) - b.centre.distanceTo(person.centre));
      const points = [...world, ...(neighbour?.world ?? []), ...around].filter(isKnown);
      // A glide back that is cut short has not reached the view to keep.
      if (this.view !== "person" && (this.view || !this.viewpoint.gliding))
        this.before = { view: this.view, pose: this.viewpoint.pose };
      this.view = "person";
      this.viewpoint.glide(() =>
        fittedPose({ ...ANGLES.person, azimuth }, points, worldCentre, this.room),
      );
    } else if (this.view === "person") {
      const { view, pose } = this.before;
      this.view = view;
      this.viewpoint.glide(() => (view ? this.poseOf(view) : pose));
    }
  }

  grabbed() {
    if (this.view !== "person") this.view = null;
  }

  poseOf(preset) {
    const { shot } = this.state;
    const { room } = this;
    if (preset === "camera") return cameraPose(this.state, this.focus, room);
    const key = `${preset} ${room.x} ${room.y}`;
    if (this.fitted?.key !== key || this.fitted.shot !== shot) {
      const angles = { ...ANGLES[preset] };
      const size = shot.area
        .clone()
        .expandByPoint(new THREE.Vector2())
        .getSize(new THREE.Vector2());
      if (preset === "above" && size.y > size.x && room.x > 1.25 * room.y) angles.azimuth = 90;
      const points = this.landmarks(preset);
      const poses = [angles.azimuth]
        .flat()
        .map((azimuth) => fittedPose({ ...angles, azimuth }, points, this.focus, room));
      this.fitted = { key, shot, pose: clearestPose(poses, shot.frame(0).people) };
    }
    return this.fitted.pose;
  }

  /** What a preset must show. The overview leaves out a camera that would make people specks. */
  landmarks(preset) {
    const { area, mostPeople } = this.state.shot;
    const withBars = preset !== "overview" || mostPeople <= 2;
    const { eye, toWorld } = this.state.shot.frame(0);
    const points = this.sample.flatMap((person) => [
      ...person.world,
      onFloor(person.worldCentre),
      ...(withBars ? intervalOf(person, eye) : []),
    ]);
    if (!points.length)
      points.push(...[area.min, area.max].map(({ x, y }) => new THREE.Vector3(x, y, 0)));
    const nearby = !isCompact() && area.min.y < 8 + area.getSize(new THREE.Vector2()).length();
    if (preset !== "overview" || nearby) {
      points.push(
        eye,
        ...this.parts.frustum.corners.map((corner) => corner.clone().applyMatrix4(toWorld)),
      );
    }
    return points.filter(isKnown);
  }

  invalidate() {
    this.request ??= requestAnimationFrame(() => this.render());
  }

  render() {
    cancelAnimationFrame(this.request);
    this.request = null;
    if (!this.state) return;
    const { camera, gliding, pose } = this.viewpoint;
    const throughCamera = this.view === "camera" && !gliding;
    if (this.stale || throughCamera !== this.throughCamera) {
      for (const part of Object.values(this.parts)) part.update(this.state, throughCamera);
    }
    Object.assign(this, { stale: false, throughCamera });
    this.parts.frustum.seenFrom(camera.position);

    const { room } = this;
    const near = Math.min(
      pose.distance / 50,
      throughCamera ? this.parts.frustum.depth / 2 : Infinity,
    );
    Object.assign(camera, { aspect: room.x / room.y, near, far: 1000 + 10 * pose.distance });
    this.magnifier.controls.enabled = this.view === "camera";
    this.viewpoint.controls.enabled = this.view !== "camera";
    if (throughCamera) this.magnifier.crop(camera, room);
    else camera.clearViewOffset();
    if (
      !this.renderer.getSize(new THREE.Vector2()).equals(room) ||
      this.ratio !== devicePixelRatio
    ) {
      this.ratio = devicePixelRatio;
      this.renderer.setDrawingBufferSize(...room, Math.min(devicePixelRatio, 2));
    }
    this.renderer.render(this.world, camera);
    this.annotate(room);
  }

  annotate(room) {
    const toScreen = (point) => {
      const { x, y, z } = point.clone().project(this.viewpoint.camera);
      return new THREE.Vector2(1 + x, 1 - y)
        .multiply(room)
        .multiplyScalar(Math.abs(z) < 1 ? 0.5 : NaN);
    };
    const { frame, layers, picked } = this.state;
    const context = cleared(byId("space-tags"));
    this.marks = frame.people.map((person) => ({ person, points: person.world.map(toScreen) }));
    if (layers.floor && !this.throughCamera)
      this.parts.ground.drawScale(context, toScreen, this.marks);
    if (layers.labels && picked) drawDistances(context, toScreen, this.state);
    if (layers.labels) drawTags(context, this.marks, this.state);
    byId("hint").textContent =
      `Drag to ${this.view === "camera" ? "pan" : "orbit"} · scroll to zoom`;
    for (const button of byId("views").children)
      button.setAttribute("aria-pressed", button.value === this.view);
  }
}
