// Sound from a microphone, a tab or the system. It keeps the last minutes, for a room that turns out not to have them.
import { showProblem } from "./dom.js";

export const SHARED = "shared"; // in place of a device's id
const CAUSES = {
  NotAllowedError: "The browser does not allow this page to use the microphone.",
  NotFoundError: "No microphone was found.",
  OverconstrainedError: "That microphone is no longer there.",
  NotReadableError: "The microphone cannot be read. Another program may be using it.",
};

async function streamOf(source) {
  if (!navigator.mediaDevices) {
    throw new Error("A browser gives sound only to https:// and localhost pages. Start the server with --tls-cert.");
  }
  if (source !== SHARED) {
    return navigator.mediaDevices
      .getUserMedia({ audio: source ? { deviceId: { exact: source } } : true })
      .catch((error) => {
        throw new Error(CAUSES[error.name] ?? `The microphone has failed: ${error.message}.`);
      });
  }
  // A browser shares sound only beside a picture, which goes nowhere.
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const asked = { audio, video: { frameRate: 1 }, systemAudio: "include", selfBrowserSurface: "exclude" };
  const stream = await navigator.mediaDevices.getDisplayMedia(asked).catch(() => {
    throw new Error("Nothing was shared.");
  });
  if (stream.getAudioTracks().length) return stream;
  for (const track of stream.getTracks()) track.stop();
  throw new Error("That came without sound. In Chrome or Edge, choose a tab and turn on its “Share audio”.");
}

export class Microphone {
  count = 0; // the frames so far
  #onFrame;
  #frames = [];
  #start = null; // the place of the first of them, in samples since the room began
  #next = 0; // the count of the next frame to send
  #skip = 0; // the samples of that frame which the room is done with
  #settled = 0; // the place before which it is done with all
  #mostFrames = 1200;
  #stop = null;

  constructor(onFrame) {
    this.#onFrame = onFrame;
  }

  get isOn() {
    return this.#stop !== null;
  }

  // Of sound that has given no words yet.
  get secondsBehind() {
    const samples = this.#frames.reduce((sum, frame) => sum + frame.length, 0);
    return Math.max(0, samples - Math.max(0, this.#settled - (this.#start ?? 0))) / 16_000;
  }

  // `onLevel` gets the loudness of each frame, from 0 to 1, and null at the end.
  async turnOn(source, onLevel) {
    const stream = await streamOf(source);
    const context = new AudioContext();
    await context.audioWorklet.addModule(new URL("samples.js", import.meta.url));
    const options = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    const node = new AudioWorkletNode(context, "samples", options);
    context.createMediaStreamSource(stream).connect(node);
    node.port.onmessage = ({ data: { samples, isLast } }) => {
      if (samples.length) this.#keep(samples);
      onLevel(isLast ? null : Math.max(...samples.map(Math.abs)) / 32767);
      if (!isLast) return;
      node.port.onmessage = null;
      for (const track of stream.getTracks()) track.stop();
      context.close();
    };
    stream.getAudioTracks()[0].onended = () => {
      showProblem("microphone", source === SHARED ? "The sharing has ended." : "The microphone was disconnected.");
      this.turnOff();
    };
    this.#stop = () => node.port.postMessage("stop");
  }

  turnOff() {
    this.#stop?.();
    this.#stop = null;
  }

  // Returns the place from which its frames will now be sent.
  resume(greeting) {
    this.#mostFrames = 4 * greeting.limits.max_audio_seconds; // of five a second, which leaves the server some room
    let place = (this.#start ??= greeting.audio_heard);
    let at = 0;
    while (at < this.#frames.length && place + this.#frames[at].length <= greeting.audio_from) {
      place += this.#frames[at++].length;
    }
    this.#next = this.count - this.#frames.length + at;
    this.#skip = at < this.#frames.length ? Math.max(0, greeting.audio_from - place) : 0;
    if (at === this.#frames.length && place < greeting.audio_heard) {
      // another device has spoken since
      [this.#frames, this.#start] = [[], (place = greeting.audio_heard)];
    }
    this.#settled = place + this.#skip;
    return this.#settled;
  }

  // The frames that have not been sent, up to that count.
  take(count) {
    const first = this.count - this.#frames.length;
    const frames = this.#frames.slice(Math.max(0, this.#next - first), Math.max(0, count - first));
    if (!frames.length) return [];
    frames[0] = frames[0].subarray(this.#skip);
    [this.#next, this.#skip] = [Math.min(count, this.count), 0];
    return frames;
  }

  // The room is done with the samples before `place`.
  settle(place) {
    this.#settled = Math.max(this.#settled, place);
  }

  forget() {
    [this.#frames, this.#start, this.#settled] = [[], null, 0];
  }

  #keep(frame) {
    this.#frames.push(frame);
    this.count += 1;
    this.#onFrame();
    if (this.#frames.length <= this.#mostFrames) return;
    const { length } = this.#frames.shift();
    if (this.#start !== null) this.#start += length;
    if (this.#start === null || this.#start > this.#settled) {
      showProblem("microphone", "The server has been away for so long that some speech is lost.");
    }
  }
}
