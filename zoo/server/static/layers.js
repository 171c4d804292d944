// Each layer's activations, as pictures.

import { byId, element, number } from "./dom.js";

// The same two colours as the legend's. A value's size is its opacity, so they suit both themes.
const POSITIVE = [88, 104, 245];
const NEGATIVE = [235, 130, 30];
const GROUND = "rgb(128 128 140 / 12%)";
const WIDTH = 1152; // of a layer's canvas
const GAP = 6;

export function showLayers(layers, classes) {
  const items = layers.map((layer, index) => {
    const values = layer.values.flat(2);
    const lowest = values.reduce((one, other) => Math.min(one, other));
    const highest = values.reduce((one, other) => Math.max(one, other));
    const largest = Math.max(-lowest, highest) || 1;
    const areMaps = layer.shape.length === 3;
    const total = areMaps ? layer.shape[2] : layer.shape.reduce((product, side) => product * side);
    const part = layer.values.length < total ? `, the first ${layer.values.length} shown` : "";
    const heading = element(
      "div",
      { className: "heading" },
      element("h3", {}, layer.name),
      element("p", {}, `${layer.type}, ${layer.shape.join(" × ")}${part}`),
      element("p", {}, `${number(lowest, 3)} to ${number(highest, 3)}`),
    );
    if (areMaps) return element("li", {}, heading, drawMaps(layer.values, largest));
    const areLogits = index === layers.length - 1 && values.length === classes?.length && values.length <= 12;
    if (!areLogits) return element("li", {}, heading, drawUnits(values, largest, 48));
    const names = classes.map((name, unit) => element("span", {}, element("b", {}, name), values[unit].toFixed(1)));
    const logits = drawUnits(values, largest, values.length, 48);
    return element("li", {}, heading, logits, element("div", { className: "logits" }, ...names));
  });
  byId("layers").replaceChildren(...items);
}

/** A small picture for each channel. */
function drawMaps(maps, largest) {
  const [height, width] = [maps[0].length, maps[0][0].length];
  const columns = maps.length <= 8 ? 8 : width <= 4 ? 32 : 16;
  const tileHeight = Math.min((WIDTH / columns) * (height / width), 288);
  return drawTiles(maps.flat(2), largest, { width, height, columns, tileHeight }, `${maps.length} feature maps`);
}

/** A square for each unit. */
function drawUnits(values, largest, columns, tileHeight = WIDTH / columns) {
  const description = `${values.filter((value) => value > 0).length} of ${values.length} units are above zero`;
  return drawTiles(values, largest, { width: 1, height: 1, columns, tileHeight }, description);
}

/** Cut the values into tiles of `width` by `height`, and lay those out in rows. */
function drawTiles(values, largest, { width, height, columns, tileHeight }, description) {
  const count = values.length / (width * height);
  const pixels = new ImageData(width, height * count);
  values.forEach((value, index) => {
    pixels.data.set(value < 0 ? NEGATIVE : POSITIVE, 4 * index);
    pixels.data[4 * index + 3] = 255 * (Math.abs(value) / largest) ** 0.7;
  });
  const strip = element("canvas", { width, height: pixels.height });
  strip.getContext("2d").putImageData(pixels, 0, 0);

  const size = { width: WIDTH - GAP, height: Math.ceil(count / columns) * tileHeight };
  const canvas = element("canvas", { ...size, role: "img", ariaLabel: description });
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingEnabled: false, fillStyle: GROUND });
  const tileWidth = WIDTH / columns;
  for (let tile = 0; tile < count; tile++) {
    const place = [(tile % columns) * tileWidth, Math.floor(tile / columns) * tileHeight, tileWidth - GAP, tileHeight - GAP];
    context.fillRect(...place);
    context.drawImage(strip, 0, tile * height, width, height, ...place);
  }
  return canvas;
}
