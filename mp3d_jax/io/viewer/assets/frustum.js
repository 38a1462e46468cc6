// The camera that took the image: its frustum, with the image in it, free of lens distortion.
"use strict";

class Frustum extends THREE.Group {
  constructor() {
    super();
    this.matrixAutoUpdate = false;
    const look = { side: THREE.DoubleSide, forceSinglePass: true };
    this.screen = new THREE.Mesh(undefined, new THREE.MeshBasicMaterial(look));
    this.edges = new THREE.LineSegments(
      undefined,
      new THREE.LineBasicMaterial({ color: "#c5cddd" }),
    );
    this.add(this.screen, this.edges);
  }

  open({ area }, sample) {
    this.reach = area.getCenter(new THREE.Vector2()).length();
    this.nearest = Math.min(this.reach, ...sample.map((person) => person.centre.z));
    this.grid = null;
  }

  /** Takes the shape of a frame's camera, which changes within a shot that zooms. */
  fit({ grid, rays, known }) {
    if (grid === this.grid) return;
    Object.assign(this, { grid, corners: [] });
    if (!known) return;
    const side = Math.sqrt(rays.length);
    const size = Math.max(...boxOf(rays).getSize(new THREE.Vector2()));
    const { reach, nearest } = this;
    this.depth = Math.max(Math.min(Math.max(0.2 * reach, 0.5) / size, 0.3 * nearest), 0.1);
    const points = rays.map(({ x, y }) => new THREE.Vector3(x, y, 1).multiplyScalar(this.depth));
    this.corners = [0, side - 1, side * side - 1, side * (side - 1)].map((i) => points[i]);
    const apex = new THREE.Vector3();
    const lines = this.corners.flatMap((corner, i) => [
      apex,
      corner,
      corner,
      this.corners[(i + 1) % 4],
    ]);
    for (const part of this.children) part.geometry.dispose();
    this.edges.geometry = new THREE.BufferGeometry().setFromPoints(lines);
    this.screen.geometry = new THREE.PlaneGeometry(1, 1, side - 1, side - 1).setFromPoints(points);
    // WebGL does not flip a bitmap as it does other images, so its top row is at v = 0.
    const { uv } = this.screen.geometry.attributes;
    for (let i = 0; i < uv.count; i++) uv.setY(i, 1 - uv.getY(i));
  }

  update({ frame, image, layers }, throughCamera) {
    const { material } = this.screen;
    if (image !== (material.map?.image ?? null)) {
      material.map?.dispose();
      const settings = { colorSpace: THREE.SRGBColorSpace, flipY: false, needsUpdate: true };
      material.map = image && Object.assign(new THREE.Texture(image), settings);
    }
    material.color.set(image ? "#ffffff" : "#2a2f3b");
    Object.assign(material, {
      transparent: !throughCamera,
      depthWrite: !throughCamera,
      needsUpdate: true,
    });
    this.screen.renderOrder = throughCamera ? UNDER.backdrop : 0;
    this.matrix.copy(frame.toWorld);
    this.visible = layers.camera && frame.camera.known;
    this.throughCamera = throughCamera;
  }

  /** From just behind it the image would hide the people, so there it fades away. */
  seenFrom(position) {
    const away =
      position.distanceTo(new THREE.Vector3().setFromMatrixPosition(this.matrix)) / this.depth;
    const opacity = this.throughCamera ? 1 : THREE.MathUtils.smoothstep(away, 0.6, 2);
    this.screen.material.opacity = opacity;
    this.screen.visible = opacity > 0;
    this.edges.visible = away > 0.6;
  }
}
