// The microphone. It keeps the audio that the server may still need, and sends that again after a reconnection.
import { showProblem } from "./dom.js";

const RATE = 16_000;
const CAUSES = {
  NotAllowedError: "The browser does not allow this page to use the microphone.",
  NotFoundError: "No microphone was found.",
  NotReadableError: "The microphone cannot be read. Another program may be using it.",
};

export class Microphone {
  #link;
  #frames = [];
  #start = null; // the place of the first of them, in samples since the room began
  #mostFrames = Infinity;
  #stop = null;

  constructor(link) {
    this.#link = link;
  }

  get isOn() {
    return this.#stop !== null;
  }

  // `onLevel` gets the loudness of each frame, from 0 to 1, and null at the end.
  async turnOn(onLevel) {
    if (!navigator.mediaDevices) throw new Error("A browser gives the microphone only to https:// and localhost pages.");
    const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
      throw new Error(CAUSES[error.name] ?? `The microphone has failed: ${error.message}.`);
    });
    const context = new AudioContext();
    await context.audioWorklet.addModule(new URL("samples.js", import.meta.url));
    const options = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    const node = new AudioWorkletNode(context, "samples", options);
    context.createMediaStreamSource(stream).connect(node);
    const [track] = stream.getAudioTracks();
    node.port.onmessage = ({ data: { samples, isLast } }) => {
      if (samples.length) this.#keep(samples);
      onLevel(isLast ? null : Math.max(...samples.map(Math.abs)) / 32767);
      if (!isLast) return;
      node.port.onmessage = null;
      track.stop();
      context.close();
    };
    track.onended = () => {
      showProblem("microphone", "The microphone was disconnected.");
      this.turnOff();
    };
    this.#stop = () => node.port.postMessage("stop");
  }

  turnOff() {
    this.#stop?.();
    this.#stop = null;
  }

  resume(greeting) {
    this.#mostFrames = 4 * greeting.limits.max_audio_seconds; // of five a second, which leaves the server some room
    this.#start ??= greeting.audio_heard;
    this.release(greeting.audio_from);
    if (greeting.takes_audio) this.#link.post({ audio_from: this.#start });
    for (const frame of this.#frames) this.#link.post(frame);
  }

  // The server is done with the samples before `place`.
  release(place) {
    while (this.#frames.length && this.#start < place) {
      const count = Math.min(place - this.#start, this.#frames[0].length);
      this.#start += count;
      this.#frames[0] = this.#frames[0].subarray(count);
      if (!this.#frames[0].length) this.#frames.shift();
    }
  }

  forget() {
    [this.#frames, this.#start] = [[], null];
  }

  #keep(frame) {
    this.#frames.push(frame);
    this.#link.post(frame);
    if (this.#frames.length <= this.#mostFrames) return;
    this.release(this.#start + RATE);
    showProblem("microphone", "The server has been away for so long that some speech is lost.");
  }
}
