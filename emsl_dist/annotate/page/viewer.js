// A picture with zoom, by wheel, pinch or key, and with contrast, which the server applies.

import { address } from "./api.js";
import { button, h } from "./dom.js";

const MOST_ZOOM = 16;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export class Viewer {
  constructor() {
    Object.assign(this, { zoom: 1, x: 0, y: 0, contrast: 1, level: 0.5, pointers: new Map() });
    this.image = h("img", { alt: "The sample" });
    this.frame = h("div.frame", {
      onpointerdown: (event) => {
        this.frame.setPointerCapture(event.pointerId);
        this.pointers.set(event.pointerId, event);
      },
      onpointermove: (event) => this.drag(event),
      onlostpointercapture: (event) => this.pointers.delete(event.pointerId),
      ondragstart: (event) => event.preventDefault(),
      ondblclick: (event) => this.zoomBy(this.zoom > 1 ? 0 : 3, event),
      onwheel: (event) => {
        event.preventDefault();
        this.zoomBy(2 ** (-event.deltaY / 400), event);
      },
    }, this.image);
    const tool = (text, name, pressed) => button(text, () => this.onKey({ key: pressed }), { "aria-label": name, title: `${name} (${pressed})` });
    this.tools = h("div.picture-tools", { onmousedown: (event) => event.preventDefault() },
      tool("−", "Zoom out", "-"), tool("+", "Zoom in", "+"),
      tool("◐−", "Less contrast", "["), tool("◐+", "More contrast", "]"),
      tool("☼−", "Darker", "{"), tool("☼+", "Brighter", "}"), tool("Reset", "Reset the picture", "*"));
    new ResizeObserver(() => this.place()).observe(this.frame);
  }

  addressOf(row) {
    return address(`image/${row}`, { contrast: this.contrast, level: this.level });
  }

  /** Resolves once the picture is on the screen, and rejects if it cannot be read. */
  async show(row) {
    const isOther = row !== this.row;
    const image = (this.loading = h("img", { alt: "The sample", src: this.addressOf(row) }));
    this.row = row;
    if (isOther) this.image.hidden = true;
    await image.decode();
    if (image !== this.loading) return;
    image.classList.toggle("coarse", image.naturalWidth < 100);
    this.image.replaceWith(image);
    this.image = image;
    this.zoomBy(isOther ? 0 : 1);
  }

  fetchAhead(row) {
    new Image().src = this.addressOf(row);
  }

  /** Returns whether the key was one of the picture's. */
  onKey({ key, altKey }) {
    const arrow = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[key];
    const zoom = { "+": Math.SQRT2, "=": Math.SQRT2, "-": Math.SQRT1_2, "*": 0 }[key];
    const contrast = { "]": 1.25, "[": 0.8 }[key];
    const level = { "{": 0.1, "}": -0.1 }[key];
    if (arrow && altKey) this.place(60 * arrow[0], 60 * arrow[1]);
    if (zoom !== undefined) this.zoomBy(zoom);
    if (contrast || level || key === "*") {
      this.contrast = key === "*" ? 1 : +clamp(this.contrast * (contrast ?? 1), 0.4, 500).toFixed(3);
      this.level = key === "*" ? 0.5 : +clamp(this.level + (level ?? 0) / this.contrast, 0, 1).toFixed(5);
      this.show(this.row).catch(() => {}); // the picture stays as it was
    }
    return Boolean((arrow && altKey) || zoom !== undefined || contrast || level);
  }

  drag(event) {
    const before = this.pointers.get(event.pointerId);
    if (!before) return;
    const other = [...this.pointers.values()].find((pointer) => pointer !== before);
    const apart = (pointer) => Math.hypot(pointer.clientX - other.clientX, pointer.clientY - other.clientY);
    if (other) this.zoomBy(apart(event) / (apart(before) || 1), other);
    else this.place(event.clientX - before.clientX, event.clientY - before.clientY);
    this.pointers.set(event.pointerId, event);
  }

  /** Zoom about a pointer, or about the middle. */
  zoomBy(factor, pointer) {
    const box = this.frame.getBoundingClientRect();
    const x = pointer ? pointer.clientX - box.left - box.width / 2 : 0;
    const y = pointer ? pointer.clientY - box.top - box.height / 2 : 0;
    const zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    const growth = zoom / this.zoom - 1;
    this.zoom = zoom;
    this.place((this.x - x) * growth, (this.y - y) * growth);
  }

  /** Move the picture, but never so far that an edge of it comes inside the frame's. */
  place(dx = 0, dy = 0) {
    const { clientWidth: width, clientHeight: height } = this.frame;
    const { naturalWidth, naturalHeight } = this.image;
    const scale = this.zoom * Math.min(width / naturalWidth, height / naturalHeight);
    const spareX = Math.max(naturalWidth * scale - width, 0) / 2 || 0;
    const spareY = Math.max(naturalHeight * scale - height, 0) / 2 || 0;
    this.x = clamp(this.x + dx, -spareX, spareX);
    this.y = clamp(this.y + dy, -spareY, spareY);
    this.image.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.zoom})`;
    this.frame.classList.toggle("zoomed", this.zoom > 1.001);
  }
}
