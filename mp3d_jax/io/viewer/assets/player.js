// Time: the slider, playing at the frames' own timestamps, and fetching the wanted frame.
"use strict";

const UNTIMED_FPS = 10;

class Player {
  /** `show` gets a shot, a frame and its image together, so that they are never out of step. */
  constructor(show) {
    this.show = show;
    this.slider = byId("slider");
    this.button = byId("play");
    this.playing = false;
    this.slider.addEventListener("input", () => this.seek(this.slider.valueAsNumber));
    this.button.addEventListener("click", () => this.play(!this.playing));
    byId("back").addEventListener("click", () => this.seek(this.position - 1));
    byId("forward").addEventListener("click", () => this.seek(this.position + 1));
    document.addEventListener("visibilitychange", () => this.play(false));
  }

  open(shot) {
    this.shot = shot;
    this.times = shot.times ?? Array.from({ length: shot.length }, (_, i) => i / UNTIMED_FPS);
    this.slider.max = shot.length - 1;
    byId("timeline").hidden = shot.length < 2;
    this.seek(0);
  }

  seek(position) {
    this.play(false);
    this.slider.value = position; // It clamps.
    this.want(this.slider.valueAsNumber);
  }

  play(playing) {
    cancelAnimationFrame(this.request);
    this.playing = playing && this.shot.length > 1;
    this.button.classList.toggle("playing", this.playing);
    this.button.setAttribute("aria-label", this.playing ? "Pause" : "Play");
    if (!this.playing) return;

    const { times } = this;
    // The last frame lasts as long as the one before it, and then the clip repeats.
    const duration = 2 * times.at(-1) - times.at(-2) - times[0] || 1;
    let elapsed = times[this.position] - times[0];
    let before;
    const tick = (now) => {
      elapsed = (elapsed + ((now - (before ?? now)) / 1000) * byId("speed").value) % duration;
      before = now;
      const position = times.findLastIndex((time) => time - times[0] <= elapsed);
      if (position !== this.position) this.want(Math.max(position, 0));
      this.request = requestAnimationFrame(tick);
    };
    this.request = requestAnimationFrame(tick);
  }

  /** One image is decoded at a time. Frames that were wanted only meanwhile are skipped. */
  async want(position) {
    this.position = position;
    if (this.busy) return;
    const { shot } = this;
    this.busy = true;
    const image = await shot.image(position);
    this.busy = false;
    const frame = shot.frame(position);
    this.show(shot, frame, image);
    this.describe(shot, frame);
    const latest = shot === this.shot && position === this.position;
    if (latest || this.playing) this.slider.value = position;
    if (!latest) this.want(this.position);
  }

  describe({ times, lastIndex, name }, frame) {
    // Figure spaces keep the text's width, and so the slider's, the same through the shot.
    const outOf = (now, end) => `${now.padStart(end.length, "\u2007")} / ${end}`;
    const count = `frame ${outOf(`${frame.index}`, `${lastIndex}`)}`;
    const time = times && `${outOf(fixed(times[frame.position], 2), fixed(times.at(-1), 2))} s`;
    byId("clock").textContent = time ? `${time}  ·  ${count}` : count;
    const words = [`Frame ${frame.index}`];
    if (times) words.push(fixed(times[frame.position], 2, " seconds"));
    if (frame.name !== name) words.push(frame.name);
    this.slider.setAttribute("aria-valuetext", words.join(", "));
  }
}
