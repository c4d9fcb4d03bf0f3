"use strict";
const byId = (id) => document.getElementById(id);
const { key, classes, tiles, examples, earlier } = JSON.parse(byId("content").textContent);
const STORAGE = `jaxpath-review-${key}`;
const COLUMNS = ["path", "given_label", "decision", "label"];

let decisions = new Map(); // Rows of corrections.csv, by path.
let position = 0;
let storageWorks = true;
const changes = []; // For undoing: a position, and the row that it had before.

// Storage is read again before each change, so that two open tabs do not overwrite each other.
function withStorage(change = () => {}) {
  const attempt = (action) => {
    try {
      if (storageWorks) action();
    } catch {
      storageWorks = byId("unsaved").hidden = false;
    }
  };
  attempt(() => (decisions = new Map(JSON.parse(localStorage.getItem(STORAGE)))));
  change();
  attempt(() => localStorage.setItem(STORAGE, JSON.stringify([...decisions])));
}

function record(place, row) {
  const { path } = tiles[place];
  withStorage(() => (row ? decisions.set(path, row) : decisions.delete(path)));
}

// Settle the tile on show as `label`, or exclude it if that is "".
function decide(label) {
  const tile = tiles[position];
  const decision = label === "" ? "exclude" : label === tile.label ? "confirm" : "relabel";
  changes.push([position, decisions.get(tile.path)]);
  record(position, { path: tile.path, given_label: tile.label, decision, label });
  show(position + 1);
}

// Take back the last decision; with none since the page was opened, clear the tile on show.
function undo() {
  const [place, row] = changes.pop() ?? [position];
  record(place, row);
  show(place);
}

function image(tile) {
  return Object.assign(new Image(), { src: tile.image, alt: tile.label, title: tile.path });
}

function showClass(side, name) {
  byId(`${side}-name`).textContent = name;
  byId(`${side}-examples`).replaceChildren(...examples.filter((e) => e.label === name).map(image));
}

function show(place) {
  position = Math.max(0, Math.min(place, tiles.length - 1));
  const tile = tiles[position];
  const percent = tile.p_wrong > 0.99 ? "over 99" : Math.round(100 * tile.p_wrong);
  const risk = tile.flagged ? `${percent}% likely wrong` : "not flagged";
  byId("standing").textContent = `${position + 1} of ${tiles.length} · ${risk}`;
  byId("tile").src = tile.image;
  const origin = [tile.path, tile.slide && `slide ${tile.slide}`, tile.split];
  byId("path").textContent = origin.filter(Boolean).join(" · ");
  showClass("given", tile.label);
  showClass("suggested", tile.alternative);

  const { decision = "", label } = decisions.get(tile.path) ?? {};
  const words = { confirm: `Confirmed as ${label}`, relabel: `Relabelled ${label}`, exclude: "Excluded" };
  byId("decision").textContent = words[decision] ?? "";
  byId("decision").dataset.decision = decision;

  const strip = byId("strip");
  tiles.forEach(({ path }, index) => {
    strip.children[index].dataset.decision = decisions.get(path)?.decision ?? "";
    strip.children[index].ariaCurrent = index === position ? "true" : null;
  });
  strip.scrollLeft = strip.children[position].offsetLeft - strip.clientWidth / 2;
  const done = tiles.filter(({ path }) => decisions.has(path)).length;
  const before = earlier.length ? `, and ${earlier.length} before` : "";
  byId("progress").textContent = `${done} of ${tiles.length} reviewed${before}`;
}

// A spreadsheet would run these cells unless an apostrophe leads. Reading removes it again.
function csvCell(text) {
  const inert = /^'*\s*[=+\-@]/.test(text) ? `'${text}` : text;
  return /[",;\t\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

function download() {
  withStorage();
  const rows = [...earlier, ...decisions.values()].map((row) => COLUMNS.map((name) => row[name]));
  const lines = [COLUMNS, ...rows].map((cells) => `${cells.map(csvCell).join(",")}\r\n`);
  // The byte order mark tells Excel that the file is UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "corrections.csv" }).click();
}

function typeClass(event) {
  const input = event.target;
  const typed = input.value.trim().toLowerCase();
  const starting = classes.filter((name) => typed && name.toLowerCase().startsWith(typed));
  const name = classes.includes(input.value) ? input.value : starting.length === 1 && starting[0];
  if (event.key === "Escape" || (event.key === "Enter" && name)) {
    if (event.key === "Enter") decide(name);
    input.value = "";
    input.blur();
  }
}

function listen() {
  const actions = {
    c: ["confirm", () => decide(tiles[position].label)],
    s: ["accept", () => decide(tiles[position].alternative)],
    x: ["exclude", () => decide("")],
    u: ["undo", undo],
    l: ["other", () => byId("other").focus()],
    arrowleft: ["previous", () => show(position - 1)],
    arrowright: ["next", () => show(position + 1)],
  };
  const controls = new Map([["d", byId("download")]]);
  for (const [shortcut, [id, action]] of Object.entries(actions)) {
    controls.set(shortcut, Object.assign(byId(id), { onclick: action }));
  }
  [...byId("numbered").children].forEach((button, index) => {
    controls.set(`${index + 1}`, Object.assign(button, { onclick: () => decide(classes[index]) }));
  });
  document.addEventListener("keydown", (event) => {
    if (event.target === byId("other")) return typeClass(event);
    const control = controls.get(event.key.toLowerCase());
    if (!control || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    // A key held down would decide on tiles that nobody has seen.
    if (!event.repeat || event.key.startsWith("Arrow")) control.click();
  });
}

byId("download").onclick = download;
if (tiles.length) {
  tiles.forEach((tile, index) => {
    const button = Object.assign(document.createElement("button"), { tabIndex: -1 });
    button.onclick = () => show(index);
    button.append(image(tile));
    byId("strip").append(button);
  });
  listen();
  withStorage();
  show(tiles.findIndex(({ path }) => !decisions.has(path)));
}
