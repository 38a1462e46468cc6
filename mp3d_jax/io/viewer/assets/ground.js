// The floor: a metre grid that fades out around the camera and the people, and its scale.
"use strict";

const GROUND_VERTEX = `
  varying vec2 ground;
  void main() {
    ground = (modelMatrix * vec4(position, 1.0)).xy;
    gl_Position = projectionMatrix * modelViewMatrix * vec4(position, 1.0);
  }`;

const GROUND_FRAGMENT = `
  uniform vec2 low, high;
  uniform float fade, fill, lineWidth;
  varying vec2 ground;

  // Lines keep their width on screen, and vanish before they are dense enough to shimmer.
  float lines(float spacing) {
    vec2 cell = ground / spacing, perPixel = fwidth(cell) * lineWidth;
    vec2 near = 1.0 - min(abs(fract(cell + 0.5) - 0.5) / perPixel, 1.0);
    near *= 1.0 - smoothstep(0.08, 0.4, perPixel);
    return max(near.x, near.y);
  }

  void main() {
    float outside = length(max(max(low - ground, ground - high), 0.0));
    float line = max(0.5 * lines(1.0), 0.85 * lines(5.0));
    vec3 ink = mix(vec3(1.0), vec3(0.36, 0.40, 0.51), fill);
    vec3 colour = mix(ink, vec3(0.165, 0.188, 0.243), fill * (1.0 - line));
    gl_FragColor = vec4(colour, max(fill, 0.55 * line) * (1.0 - smoothstep(0.0, fade, outside)));
  }`;

class Ground extends THREE.Mesh {
  constructor() {
    const names = ["low", "high", "fade", "fill", "lineWidth"];
    const material = new THREE.ShaderMaterial({
      uniforms: Object.fromEntries(names.map((name) => [name, { value: null }])),
      vertexShader: GROUND_VERTEX,
      fragmentShader: GROUND_FRAGMENT,
      // Blended, yet drawn in its turn among what is opaque.
      blending: THREE.CustomBlending,
      blendSrcAlpha: THREE.OneFactor,
      depthWrite: false,
      side: THREE.DoubleSide,
    });
    super(new THREE.PlaneGeometry(), material);
    this.renderOrder = UNDER.floor;
  }

  update({ shot, layers }, throughCamera) {
    this.visible = layers.floor;
    this.area = shot.area.clone().expandByPoint(new THREE.Vector2()).expandByScalar(0.5);
    const size = this.area.getSize(new THREE.Vector2());
    const fade = 2 + 0.2 * size.length();
    this.position.set(...this.area.getCenter(new THREE.Vector2()), 0);
    this.scale.set(...size.addScalar(2 * fade), 1);
    const { min: low, max: high } = this.area;
    const values = { low, high, fade, fill: throughCamera ? 0 : 1, lineWidth: devicePixelRatio };
    for (const [name, value] of Object.entries(values)) this.material.uniforms[name].value = value;
  }

  /** Metres ahead of the camera, along the line where most of them are in view and cover nobody. */
  drawScale(context, toScreen, marks) {
    const { min, max } = this.area;
    const screen = screenOf(context).expandByScalar(-20);
    const figures = marks.map(({ points }) => boxOf(points).expandByScalar(14));
    const isClear = (point) =>
      screen.containsPoint(point) && !figures.some((box) => box.containsPoint(point));
    const scales = [max.x, min.x, (min.x + max.x) / 2].map((x) => {
      const at = (y) => toScreen(new THREE.Vector3(Math.floor(x) + 0.5, y, 0));
      const isRoomy = (step) => max.y / step < 40 && !(at(max.y).distanceTo(at(max.y - step)) < 36);
      const step = [1, 2, 5, 10, 20, 50, 100].find(isRoomy) ?? Infinity;
      return Array.from({ length: max.y / step }, (_, i) => (i + 1) * step)
        .map((y) => [`${y} m`, at(y)])
        .filter(([, point]) => isClear(point));
    });
    Object.assign(context, {
      font: `12px ${FONT}`,
      fillStyle: "#9aa3b6",
      textAlign: "center",
      textBaseline: "middle",
    });
    // An edge that shows enough wins, so that the scale seldom moves as people do.
    const scale =
      scales.find(({ length }) => length >= 3) ?? scales.sort((a, b) => b.length - a.length)[0];
    for (const [text, point] of scale) context.fillText(text, ...point);
  }
}
