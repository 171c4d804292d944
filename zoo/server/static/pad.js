// The sheet that holds a drawing or a photo, and the boxes around its digits.

import { byId, element } from "./dom.js";
import { written } from "./glyphs.js";

const WIDTH = 600;
const HEIGHT = 400;
const PEN = 13;
const KEY_STEP = 16;
const MOST_TYPED = 6;
const EMPTY = { strokes: [], typed: "", photo: null };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
// Softmax regression has learned only where each digit's ink usually lies, so an unusual hand misleads it.
const EXAMPLES = [["3"], ["9", { european: true }], ["42"], ["2697", { european: true }], ["580", { slant: 0.35 }]];

export class Pad {
  #canvas = byId("pad");
  #paper = element("canvas", { width: WIDTH, height: HEIGHT });
  #content = EMPTY;
  #history = [];
  #pointer = null; // the mouse, finger or pen that is drawing
  #nib = { point: [WIDTH / 2, HEIGHT / 2], down: false, arrows: new Set() }; // the keyboard's pen
  #examplesShown = 0;
  #drawable = true;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    const on = (type, listener) => this.#canvas.addEventListener(type, listener);
    on("pointerdown", (event) => this.#pointerDown(event));
    on("pointermove", (event) => this.#pointerMove(event));
    on("lostpointercapture", () => (this.#pointer = null));
    on("keydown", (event) => this.#keyDown(event));
    on("keyup", (event) => this.#nib.arrows.delete(event.key));
    on("blur", () => this.#putNibAway());
    on("click", () => this.#drawable || byId("file").click());
    byId("clear").onclick = () => this.#replace(EMPTY);
    byId("undo").onclick = () => this.#undo();
    byId("example").onclick = () => this.#write(...EXAMPLES[this.#examplesShown++ % EXAMPLES.length]);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.#paint();
  }

  /** Start afresh, as a pad to draw on or as a place for pictures only. */
  reset(drawable) {
    this.#drawable = drawable;
    this.#content = EMPTY;
    this.#history = [];
    this.#canvas.tabIndex = drawable ? 0 : -1;
    this.#canvas.role = drawable ? "application" : "img";
    this.#canvas.ariaLabel = drawable ? "Drawing pad" : "The chosen picture";
    byId("sheet").classList.toggle("drawable", drawable);
    byId("example").hidden = byId("keys").hidden = !drawable;
    const [invitation, alternative] = byId("invitation").children;
    invitation.textContent = drawable ? "Draw a digit or a number" : "Drop a picture here";
    alternative.textContent = drawable ? "or drop, paste or choose a photo" : "or paste one, or choose one below";
    this.#paint();
  }

  /** `photo` has the request's `body`, a small `image` to show, and the full picture's `width` and `height`. */
  showPhoto(photo) {
    this.#replace({ ...EMPTY, photo });
  }

  /** Return what to send to the server, or null if the sheet is empty. A drawing is black on white in any theme. */
  body() {
    const { strokes, photo } = this.#content;
    if (!strokes.length) return photo?.body ?? null;
    const context = this.#paper.getContext("2d", { willReadFrequently: true });
    context.fillStyle = "white";
    context.fillRect(0, 0, WIDTH, HEIGHT);
    drawStrokes(context, strokes, "black");
    // Not toBlob, which waits until the browser is idle.
    const bytes = atob(this.#paper.toDataURL().split(",")[1]);
    return Uint8Array.from(bytes, (byte) => byte.charCodeAt(0));
  }

  showBoxes(digits, chosen) {
    const { x, y, scale } = this.#placement();
    const margin = this.#content.photo ? 2 : 6;
    const boxes = digits.map(({ box: [left, top, right, bottom], label, unsure }, index) => {
      const box = element("div", { className: "box" }, element("span", {}, unsure ? `${label}?` : label));
      box.classList.toggle("unsure", unsure);
      box.classList.toggle("chosen", index === chosen && digits.length > 1);
      box.classList.toggle("at-top", y + top * scale < 36);
      place(box, x + left * scale - margin, y + top * scale - margin);
      box.style.width = `${(100 * ((right - left) * scale + 2 * margin)) / WIDTH}%`;
      box.style.height = `${(100 * ((bottom - top) * scale + 2 * margin)) / HEIGHT}%`;
      return box;
    });
    byId("boxes").replaceChildren(...boxes);
    byId("boxes").classList.toggle("crowded", digits.length > 12);
  }

  /** Return where the picture's pixels lie on the sheet. */
  #placement() {
    const { width, height } = this.#content.photo ?? { width: WIDTH, height: HEIGHT };
    const scale = Math.min(WIDTH / width, HEIGHT / height);
    return { x: (WIDTH - width * scale) / 2, y: (HEIGHT - height * scale) / 2, scale };
  }

  #paint() {
    const { strokes, photo } = this.#content;
    const context = this.#canvas.getContext("2d");
    context.reset();
    context.scale(this.#canvas.width / WIDTH, this.#canvas.height / HEIGHT);
    if (photo) {
      const { x, y, scale } = this.#placement();
      context.imageSmoothingEnabled = scale < 4;
      context.drawImage(photo.image, x, y, photo.width * scale, photo.height * scale);
    }
    drawStrokes(context, strokes, getComputedStyle(this.#canvas).color);
    byId("invitation").hidden = this.#content !== EMPTY;
  }

  #show(content) {
    if (content.photo !== this.#content.photo || content === EMPTY) byId("boxes").replaceChildren();
    this.#content = content;
    this.#paint();
    this.#onChange();
  }

  #replace(content) {
    if (content === this.#content) return;
    this.#history = [...this.#history.slice(-49), this.#content];
    this.#show(content);
  }

  #undo() {
    if (this.#history.length) this.#show(this.#history.pop());
  }

  #write(digits, style, typed = "") {
    this.#replace({ ...EMPTY, strokes: written(digits, WIDTH, HEIGHT, style), typed });
  }

  #startStroke(point) {
    this.#replace({ ...EMPTY, strokes: [...this.#content.strokes, [point]] });
  }

  #extendStroke(points) {
    const { strokes } = this.#content;
    if (strokes.length) this.#show({ ...EMPTY, strokes: strokes.with(-1, [...strokes.at(-1), ...points]) });
  }

  #pointOf(event) {
    const { left, top, width, height } = this.#canvas.getBoundingClientRect();
    return [((event.clientX - left) * WIDTH) / width, ((event.clientY - top) * HEIGHT) / height];
  }

  #pointerDown(event) {
    if (!this.#drawable || event.button !== 0 || this.#pointer !== null) return;
    this.#pointer = event.pointerId;
    this.#canvas.setPointerCapture(event.pointerId);
    this.#putNibAway();
    this.#startStroke(this.#pointOf(event));
  }

  #pointerMove(event) {
    if (event.pointerId !== this.#pointer) return;
    const between = event.getCoalescedEvents?.() ?? []; // a pen reports many points for each frame
    this.#extendStroke((between.length ? between : [event]).map((one) => this.#pointOf(one)));
  }

  #keyDown(event) {
    if (!this.#drawable || event.ctrlKey || event.metaKey || event.altKey) return;
    const { key } = event;
    if (key in ARROWS) {
      this.#nib.arrows.add(key);
      this.#moveNib();
    } else if (key === " " || key === "Enter") {
      if (!event.repeat) this.#lowerOrLiftNib();
    } else if (/^\d$/.test(key)) {
      const typed = (this.#content.typed + key).slice(-MOST_TYPED);
      this.#putNibAway();
      this.#write(typed, {}, typed);
    } else if (key === "Backspace") {
      this.#putNibAway();
      this.#undo();
    } else if (key === "Escape" || key === "Delete") {
      this.#putNibAway();
      this.#replace(EMPTY);
    } else {
      return;
    }
    event.preventDefault();
  }

  /** Two arrow keys held together move it diagonally. */
  #moveNib() {
    let [x, y] = this.#nib.point;
    for (const arrow of this.#nib.arrows) {
      x = Math.min(Math.max(x + KEY_STEP * ARROWS[arrow][0], PEN), WIDTH - PEN);
      y = Math.min(Math.max(y + KEY_STEP * ARROWS[arrow][1], PEN), HEIGHT - PEN);
    }
    this.#nib.point = [x, y];
    if (this.#nib.down) this.#extendStroke([[x, y]]);
    this.#showNib();
  }

  #lowerOrLiftNib() {
    this.#nib.down = !this.#nib.down;
    if (this.#nib.down) this.#startStroke(this.#nib.point);
    this.#showNib();
  }

  #showNib() {
    byId("nib").className = this.#nib.down ? "down" : "up";
    place(byId("nib"), ...this.#nib.point);
  }

  #putNibAway() {
    this.#nib.down = false;
    this.#nib.arrows.clear();
    byId("nib").className = "";
  }
}

function place(target, x, y) {
  target.style.left = `${(100 * x) / WIDTH}%`;
  target.style.top = `${(100 * y) / HEIGHT}%`;
}

function drawStrokes(context, strokes, colour) {
  Object.assign(context, { strokeStyle: colour, lineWidth: PEN, lineCap: "round", lineJoin: "round" });
  for (const points of strokes) {
    context.beginPath();
    context.moveTo(points[0][0] - 0.01, points[0][1]); // so that a single point leaves a dot
    for (const point of points) context.lineTo(...point);
    context.stroke();
  }
}
