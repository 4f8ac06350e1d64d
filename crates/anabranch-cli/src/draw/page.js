"use strict";
// A function's panel is shared by its callers, so a box is known by its path: the positions of the
// items that lead to it. Names from the model reach the page only through textContent.
const { title, devices, panels } = JSON.parse(document.getElementById("picture").textContent);
const $ = (selector) => document.querySelector(selector);
const HEAD = 40, PADDING = 12, FIRST_VIEW_ITEMS = 160, OUTLINE_ITEMS = 600, UNFOLDED_ITEMS = 5000, READABLE_ZOOM = 0.5;
const opened = new Set();
let found = null, zoom = 1;

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
}

// Maps the folded layout's coordinates on one axis to those in which every item has its room.
// Nothing is ever squeezed, so items that were apart stay apart.
function stretch(items, sizes, axis) {
  const stretches = [];
  const map = (at) => stretches.reduce(
    (sum, { start, length, extra }) => sum + extra * Math.min(Math.max((at - start) / length, 0), 1), at);
  const byNeed = items.map((_, i) => i).sort((a, b) => sizes[b][axis] - sizes[a][axis]);
  for (const i of byNeed) {
    const length = items[i].size[axis], start = items[i].centre[axis] - length / 2;
    const extra = sizes[i][axis] - (map(start + length) - map(start));
    if (extra > 0.5) stretches.push({ start, length, extra });
  }
  return map;
}

function drawItem(item, path) {
  const node = element("div", `item ${item.kind}`), head = element("div", "head");
  head.append(element("b", "", item.heading), element("span", "", item.label));
  Object.assign(head, { item, path });
  if (item.device !== null) head.style.background = devices[item.device].colour;
  node.classList.toggle("found", path === found);
  node.append(head);
  if (item.inside === null) return { node, size: item.size };
  node.classList.add("box");
  if (item.holds) node.classList.add(`holds-${item.holds}`);
  Object.assign(head, { tabIndex: 0, role: "button", ariaExpanded: opened.has(path) });
  if (!opened.has(path)) return { node, size: item.size };
  const inner = drawPanel(item.inside, path);
  node.classList.add("open");
  node.append(inner.node);
  return { node, size: [Math.max(item.size[0], inner.size[0] + 2 * PADDING), inner.size[1] + HEAD + PADDING] };
}

// A curve that leaves and enters vertically, and passes near each bend.
function route(from, bends, to) {
  const down = to.y > from.y, clamp = (box, x) => Math.min(Math.max(x, box.x + box.w / 4), box.x + box.w * 3 / 4);
  const start = [clamp(from, bends[0]?.[0] ?? to.x + to.w / 2), down ? from.y + from.h : from.y];
  const end = [clamp(to, bends.at(-1)?.[0] ?? start[0]), down ? to.y : to.y + to.h];
  const points = [start, ...bends, end];
  const curves = points.slice(1, -1).map((point, i) => {
    const next = points[i + 2], middle = i + 3 === points.length ? next : [(point[0] + next[0]) / 2, (point[1] + next[1]) / 2];
    return `Q${point} ${middle}`;
  });
  return `M${start}${curves.join("")}${bends.length ? "" : `L${end}`}`;
}

function drawPanel(index, path) {
  const { items, edges } = panels[index];
  const drawn = items.map((item, i) => drawItem(item, `${path}/${i}`));
  const maps = [0, 1].map((axis) => stretch(items, drawn.map(({ size }) => size), axis));
  const boxes = items.map(({ kind, centre, size }, i) => {
    const [x, y] = maps.map((map, axis) => {
      const [low, high] = [-1, 1].map((side) => map(centre[axis] + side * size[axis] / 2));
      return kind === "part" && axis === 1 ? low : (low + high - drawn[i].size[axis]) / 2;
    });
    return { x, y, w: drawn[i].size[0], h: drawn[i].size[1] };
  });
  const bends = edges.map((edge) => edge.bends.map((point) => point.map((at, axis) => maps[axis](at))));
  const corners = [...boxes.flatMap(({ x, y, w, h }) => [[x, y], [x + w, y + h]]), ...bends.flat()];
  const extreme = (pick) => [0, 1].map((axis) => corners.reduce((best, at) => pick(best, at[axis]), corners[0]?.[axis] ?? 0));
  const low = extreme(Math.min), size = extreme(Math.max).map((high, axis) => high - low[axis]);

  const node = element("div", "panel"), svg = $("body > svg").cloneNode();
  Object.assign(node.style, { width: `${size[0]}px`, height: `${size[1]}px` });
  svg.setAttribute("width", 1);
  svg.setAttribute("height", 1);
  Object.assign(svg.style, { left: `${-low[0]}px`, top: `${-low[1]}px` });
  edges.forEach((edge, i) => {
    const line = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
    line.setAttribute("d", route(boxes[edge.from], bends[i], boxes[edge.to]));
    line.classList.toggle("control", !edge.data);
  });
  node.append(svg);
  boxes.forEach(({ x, y, w, h }, i) => {
    Object.assign(drawn[i].node.style, { left: `${x - low[0]}px`, top: `${y - low[1]}px`, width: `${w}px`, height: `${h}px` });
    node.append(drawn[i].node);
  });
  return { node, size };
}

function redraw() {
  $("#canvas").replaceChildren(drawPanel(0, "").node);
}

function setZoom(next) {
  const view = $("main"), ratio = Math.min(Math.max(next, 0.03), 3) / zoom;
  const [x, y] = [view.scrollLeft + view.clientWidth / 2, view.scrollTop + view.clientHeight / 2];
  $("#canvas").style.zoom = zoom *= ratio;
  view.scrollTo(x * ratio - view.clientWidth / 2, y * ratio - view.clientHeight / 2);
}

// The zoom at which the whole drawing shows.
function fittingZoom() {
  const { width, height } = $("#canvas > .panel").style, view = $("main");
  return Math.min(1, view.clientWidth / (parseFloat(width) + 48), view.clientHeight / (parseFloat(height) + 48));
}

// Visits the items outermost first. `enter` says whether to go into a box.
function walk(enter) {
  const queue = [[0, ""]];
  for (const [index, path] of queue) {
    panels[index].items.forEach((item, i) => {
      if (enter(item, `${path}/${i}`) && item.inside !== null) queue.push([item.inside, `${path}/${i}`]);
    });
  }
}

function unfold(budget, isWanted) {
  walk((item, path) => {
    if (opened.has(path)) return true;
    const cost = item.inside === null ? Infinity : panels[item.inside].items.length + 1;
    if (cost > budget || path.length > 200 || !isWanted(item)) return false;
    budget -= cost;
    return opened.add(path);
  });
}

// Opens what it takes to show the loops, and then the branches, while the drawing stays readable.
function outline() {
  const holdsLoop = panels[0].items.some(({ kind, holds }) => kind === "loop" || holds === "loop");
  opened.clear();
  unfold(OUTLINE_ITEMS, ({ holds }) => holds === (holdsLoop ? "loop" : "branch"));
  unfoldWhileReadable(({ holds }) => holds !== null);
}

function unfoldWhileReadable(isWanted) {
  const before = [...opened];
  for (let budget = FIRST_VIEW_ITEMS; ; budget >>= 1) {
    unfold(budget, isWanted);
    redraw();
    if (budget === 0 || fittingZoom() >= READABLE_ZOOM) return;
    opened.clear();
    for (const path of before) opened.add(path);
  }
}

function showControlFlow() {
  setZoom(Math.max(fittingZoom(), READABLE_ZOOM));
  ($(".loop") ?? $(".branch") ?? $("#canvas .item"))?.scrollIntoView({ block: "center", inline: "center" });
}

// Nodes whose own name matches come first, then those that use a tensor that does.
function search(text) {
  const [named, mentioned, seen] = [[], [], new Set()], wanted = text.trim().toLowerCase();
  walk((item, path) => {
    const details = item.details.toLowerCase(), name = details.split("\n", 1)[0];
    if (name === wanted) named.unshift(path);
    else if (details.includes(wanted)) (name.includes(wanted) ? named : mentioned).push(path);
    return !seen.has(item.inside) && seen.add(item.inside);
  });
  return wanted ? (named.length ? named : mentioned) : [];
}

function show(step) {
  const matches = search($("#search").value);
  const at = step ? (matches.indexOf(found) + step + matches.length) % matches.length : 0;
  found = matches[at] ?? null;
  $("#count").textContent = found ? `${at + 1} of ${matches.length}` : $("#search").value && "no match";
  for (const slash of found?.matchAll("/") ?? []) opened.add(found.slice(0, slash.index));
  redraw();
  $(".found > .head")?.scrollIntoView({ block: "center", inline: "center" });
}

// Keeps the box's head where it was on the screen.
function toggle(head) {
  if (!head || head.item.inside === null) return;
  const { item, path } = head, before = head.getBoundingClientRect();
  if (!opened.delete(path)) {
    opened.add(path);
    panels[item.inside].items.forEach(({ kind }, i) => kind === "part" && opened.add(`${path}/${i}`));
  }
  redraw();
  const again = [...document.querySelectorAll(".box > .head")].find((other) => other.path === path);
  const after = again.getBoundingClientRect();
  $("main").scrollBy(after.left - before.left, after.top - before.top);
  again.focus({ preventScroll: true });
}

function hover({ target, clientX, clientY, buttons, movementX, movementY }) {
  if (buttons === 1) $("main").scrollBy(-movementX, -movementY);
  const item = target.closest(".head")?.item, details = $("#details");
  details.hidden = !item;
  details.textContent = item?.details;
  details.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - details.offsetWidth))}px`;
  details.style.top = `${Math.max(0, Math.min(clientY + 14, innerHeight - details.offsetHeight))}px`;
}

$("main").onmousemove = hover;
$("main").onmouseleave = () => { $("#details").hidden = true; };
$("main").onclick = ({ target }) => toggle(target.closest(".head"));
$("main").onkeydown = ({ key, target }) => { if (key === "Enter") toggle(target.closest(".head")); };
$("#search").oninput = () => show(0);
$("#search").onkeydown = ({ key, shiftKey }) => { if (key === "Enter") show(shiftKey ? -1 : 1); };
$("#unfold").onclick = () => { unfold(UNFOLDED_ITEMS, () => true); redraw(); };
$("#fold").onclick = () => { outline(); showControlFlow(); };
$("#smaller").onclick = () => setZoom(zoom / 1.25);
$("#larger").onclick = () => setZoom(zoom * 1.25);
$("#fit").onclick = () => setZoom(fittingZoom());

document.title = $("h1").textContent = title;
for (const { name, colour } of devices) {
  $("#legend").appendChild(element("span", "", name)).style.background = colour;
}
outline();
unfoldWhileReadable(({ kind }) => ["loop", "branch", "part"].includes(kind));
showControlFlow();
