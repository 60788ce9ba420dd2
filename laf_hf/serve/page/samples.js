// Runs on the audio thread: turns the microphone's samples into frames of 16-bit samples at 16 kHz.
const RATE = 16_000;
const FRAME = RATE / 5;

registerProcessor("samples", class extends AudioWorkletProcessor {
  #frame = [];
  #sum = 0;
  #count = 0;
  #phase = 0;

  constructor() {
    super();
    this.port.onmessage = () => this.#give(true);
  }

  process([[channel = []]]) {
    for (const sample of channel) {
      // Each new sample is the mean of those that it covers, which keeps most of what is above 8 kHz out.
      this.#sum += sample;
      this.#count += 1;
      if ((this.#phase += RATE) < sampleRate) continue;
      const mean = Math.max(-1, Math.min(1, this.#sum / this.#count));
      for (; this.#phase >= sampleRate; this.#phase -= sampleRate) this.#frame.push(32767 * mean);
      this.#sum = this.#count = 0;
    }
    if (this.#frame.length >= FRAME) this.#give(false);
    return true;
  }

  #give(isLast) {
    this.port.postMessage({ samples: Int16Array.from(this.#frame.splice(0)), isLast });
  }
});
