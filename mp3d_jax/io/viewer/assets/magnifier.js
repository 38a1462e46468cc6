// Zooming and panning in the view through the camera. The eye must stay where it is, or the people
// would come off the photo, so a window of the view is enlarged instead.
"use strict";

const MOST_MAGNIFIED = 16;
// The values of three.js's MOUSE.PAN and TOUCH.PAN.
const PANNING = { mouse: 2, touch: 1 };

/** The controls move a stand-in camera over the whole view, which it just sees from z = 1. */
class Magnifier {
  constructor(canvas, moved) {
    this.standIn = new THREE.PerspectiveCamera(90);
    this.standIn.position.z = 1;
    this.controls = Object.assign(new THREE.OrbitControls(this.standIn, canvas), {
      enableRotate: false,
      zoomToCursor: true,
      zoomSpeed: 2,
      minDistance: 1 / MOST_MAGNIFIED,
      maxDistance: 1,
    });
    this.controls.mouseButtons.LEFT = PANNING.mouse;
    this.controls.touches.ONE = PANNING.touch;
    this.controls.addEventListener("change", moved);
  }

  reset() {
    this.standIn.position.set(0, 0, 1);
    this.controls.target.set(0, 0, 0);
  }

  /** Gives `camera` the window, which is first kept inside the view. */
  crop(camera, room) {
    const { position } = this.standIn;
    this.standIn.aspect = room.x / room.y;
    this.standIn.updateProjectionMatrix();
    const spare = new THREE.Vector3(room.x / room.y, 1, 0).multiplyScalar(1 - position.z);
    const { x, y } = this.controls.target.clamp(spare.clone().negate(), spare);
    position.set(x, y, position.z);
    this.standIn.updateMatrixWorld();
    const corner = new THREE.Vector2(spare.x + x, spare.y - y).multiplyScalar(room.y / 2);
    camera.setViewOffset(...room, ...corner, ...room.clone().multiplyScalar(position.z));
  }
}
