// A photo that is dropped, pasted or chosen.

import { byId, element } from "./dom.js";
import { ask } from "./server.js";

const MAX_BYTES = 50_000_000; // the server's limit

/** Call `onFile` with each file that the user gives. */
export function listenForFiles(onFile) {
  const give = (event, files) => {
    if (!files.length) return;
    event.preventDefault();
    onFile(files[0]);
  };
  const chooser = byId("file");
  byId("choose").onclick = () => chooser.click();
  chooser.onchange = (event) => {
    give(event, chooser.files);
    chooser.value = ""; // so that the same file can be chosen again
  };
  document.onpaste = (event) => give(event, event.clipboardData.files);
  document.ondragover = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("sheet").classList.add("dropping");
  };
  document.ondragleave = () => byId("sheet").classList.remove("dropping");
  document.ondrop = (event) => {
    byId("sheet").classList.remove("dropping");
    give(event, event.dataTransfer.files);
  };
}

/** Return a file as the pad takes it. The server decodes it, so that the page shows just what the model is given. */
export async function openPhoto(file) {
  if (file.size > MAX_BYTES) throw new Error(`${file.name} is larger than ${MAX_BYTES / 1e6} MB. Save a smaller copy.`);
  const content = await file.arrayBuffer().catch(() => {
    throw new Error(`Cannot read ${file.name}. Choose a picture file.`);
  });
  const body = new FormData();
  body.append("file", new Blob([content]), file.name);
  const { width, height, url } = await ask("preview", {}, body);
  const image = element("img", { src: url });
  await image.decode();
  return { body, image, width, height };
}
