// A stroke changes the drawing more often than it is worth asking about it.

/** Return a function that starts `work`. Calls that come while it is busy are merged into one more round. */
export function oneAtATime(work) {
  let busy = false;
  let again = false;
  return async () => {
    again = true;
    if (busy) return;
    busy = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      busy = false;
    }
  };
}

/** Return a function that starts `work` once it has not been called for a while. */
export function afterPause(work, milliseconds) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, milliseconds);
  };
}
