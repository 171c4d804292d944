// Models that take the same input and answer the same question form a task. They can be compared side by side.

const AT_FIRST = 3; // models that a task starts with

/** Return the tasks by key. What the user has picked carries over from the `earlier` ones. */
export function groupIntoTasks(models, earlier) {
  const tasks = new Map();
  for (const [key, members] of groupBy(models, keyOf)) {
    const names = members.map((model) => model.name);
    const kept = names.filter((name) => earlier.get(key)?.picked.has(name));
    const picked = new Set(kept.length ? kept : names.slice(0, AT_FIRST));
    const { kind, columns } = members[0];
    tasks.set(key, { key, kind, columns, title: titleOf(members[0]), models: members, picked });
  }
  return tasks;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.set(keyOf(item), [...(groups.get(keyOf(item)) ?? []), item]);
  return groups;
}

/** A model can also take drawings in MNIST's form and have other classes, such as letters. */
export function readsNumbers({ kind, classes }) {
  return kind === "digits" && classes !== null && classes.every((name) => /^\d$/.test(name));
}

function keyOf({ kind, classes, target, columns }) {
  if (readsNumbers({ kind, classes })) return kind;
  return JSON.stringify([kind, classes, target, columns?.map(({ name, type }) => [name, type])]);
}

function titleOf({ kind, classes, target }) {
  if (readsNumbers({ kind, classes })) return "Handwriting";
  const someClasses = classes && classes.slice(0, 2).join(", ") + (classes.length > 2 ? "…" : "");
  if (kind === "table") return `Table: ${target ?? someClasses ?? "value"}`;
  return `${kind === "digits" ? "Drawings" : "Pictures"}: ${someClasses ?? target ?? "value"}`;
}
