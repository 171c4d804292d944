// Digits as pen strokes, for the examples and for those who type. Each is drawn in a box of 60 by 100.

const PATHS = [
  ["M34 3C12 2 3 34 5 60C7 88 18 99 31 97C50 93 57 62 55 36C53 14 45 3 29 7"],
  ["M36 2C33 30 29 66 25 98"],
  ["M7 24C12 0 50 -4 51 24C52 48 22 74 5 95C22 91 42 92 58 93"],
  ["M8 13C24 -4 54 2 50 23C47 37 34 44 23 46C44 44 58 56 54 74C49 100 16 103 4 86"],
  ["M19 3C16 24 9 44 3 61C20 61 42 59 59 57", "M47 8C45 38 44 70 42 98"],
  ["M17 5C15 20 12 34 10 46C30 34 56 44 54 69C52 98 18 104 4 86", "M17 5C30 5 44 4 56 2"],
  ["M45 2C22 16 5 48 7 74C9 102 48 104 53 74C56 48 20 46 9 74"],
  ["M3 7C20 6 40 4 57 4C44 32 31 66 23 98"],
  ["M49 14C40 -4 8 2 10 24C12 44 52 52 52 77C52 104 6 104 7 79C8 56 46 42 50 16"],
  ["M51 12C38 -6 6 6 6 31C7 56 44 52 52 14C50 44 46 72 41 98"],
];
// As much of Europe writes them. MNIST's writers were American, and seldom did.
const EUROPEAN = {
  7: ["M3 7C20 6 40 4 55 4C46 32 35 66 26 98", "M14 54C28 53 44 52 60 51"],
  9: ["M51 14C38 -6 6 4 6 29C7 56 46 54 52 14C56 48 58 92 32 97C20 99 10 95 4 87"],
};

/** Return a digit's strokes, as lists of [x, y]. `slant` leans it to the right. */
function glyph(digit, left, top, height, { slant = 0.1, european = false }) {
  const scale = height / 100;
  const outlines = (european && EUROPEAN[digit]) || PATHS[digit];
  return outlines.map((outline) => {
    const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
    path.setAttribute("d", outline);
    return Array.from({ length: 61 }, (_, step) => {
      const { x, y } = path.getPointAtLength((path.getTotalLength() * step) / 60);
      return [left + (x + slant * (50 - y)) * scale, top + y * scale];
    });
  });
}

/** Return the strokes of a number, in the middle of a sheet. */
export function written(digits, sheetWidth, sheetHeight, style = {}) {
  const height = Math.min(0.6 * sheetHeight, sheetWidth / digits.length);
  const advance = 0.82 * height;
  const left = (sheetWidth - advance * (digits.length - 1) - 0.6 * height) / 2;
  const top = (sheetHeight - height) / 2;
  return [...digits].flatMap((digit, place) => glyph(digit, left + place * advance, top, height, style));
}
