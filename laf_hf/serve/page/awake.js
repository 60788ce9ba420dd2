// Keeps the screen on. A phone that nobody touches would go dark in mid-talk.
import { element } from "./dom.js";

let video = null;

// A page on plain HTTP gets no wake lock. But browsers also stay awake for a live video, so an invisible one is played.
function play() {
  if (!video) {
    const canvas = element("canvas", { width: 2, height: 2 });
    const context = canvas.getContext("2d");
    video = element("video", { id: "awake", muted: true, playsInline: true, ariaHidden: "true" });
    video.srcObject = canvas.captureStream();
    document.body.append(video);
    const paint = () => context.fillRect(0, 0, 2, 2);
    paint();
    setInterval(paint, 1000);
  }
  video.play().catch(() => {});
}

export function stayAwake() {
  let lock = null;
  const ask = async () => {
    if (document.hidden || (lock && !lock.released)) return;
    lock = await navigator.wakeLock?.request().catch(() => null);
    if (!lock) play();
  };
  // Safari gives neither before a tap.
  for (const kind of ["visibilitychange", "click", "touchend"]) document.addEventListener(kind, ask);
  ask();
}
