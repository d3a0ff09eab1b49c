"use strict";
// Names come from users, so everything is built as nodes and text, and never as markup.

const EVENTS_SHOWN = 15;

function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter((child) => child !== null && child !== ""));
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const when = (time) => time.slice(0, 19).replace("T", " ");
const words = (name) => name.replaceAll("_", " ");
const figure = (value) => (value === null ? "no value" : String(Number(value.toPrecision(4))));
const row = (className, cells) => make("tr", className, ...cells.map((cell) => make("td", "", cell)));

function trend({ tag, normal, values }, period) {
  const known = [...values, normal].filter((value) => value !== null);
  const low = Math.min(...known), span = Math.max(...known) - low || 1;
  const y = (value) => (92 - (84 * (value - low)) / span).toFixed(1);
  const line = values.map((value, x) =>
    value === null ? "" : `${x && values[x - 1] !== null ? "L" : "M"}${x} ${y(value)}`);
  const last = values.length - 1, minutes = (values.length * period) / 60;
  const box = { viewBox: `0 0 ${last} 100`, preserveAspectRatio: "none", role: "img", "aria-label": tag };
  const extent = minutes < 120 ? `${figure(Number(minutes.toPrecision(2)))} min` : `${Math.round(minutes / 60)} h`;
  return make("figure", "",
    make("figcaption", "", make("b", "", tag), ` ${figure(values[last])} `,
      make("span", "", `normal ${figure(normal)}, last ${extent}`)),
    shape("svg", box,
      shape("path", { class: "normal", d: normal === null ? "" : `M0 ${y(normal)}H${last}` }),
      shape("path", { class: "values", d: line.join("") })));
}

function card([name, unit]) {
  const { state, shadow } = unit;
  const facts = {
    "Do this": state.hint,
    Since: when(state.since),
    Confidence: state.fault && `${Math.round(100 * state.confidence)}%`,
    Condition: state.condition,
    Model: state.model,
    Incoming: unit.incoming,
    Shadow: shadow && `${shadow.model} shows ${shadow.shadow_fault || "no alarm"}; it agreed on ` +
      `${shadow.agreed} of ${shadow.rows} rows, with ${shadow.shadow_alarms} alarms ` +
      `to the live model's ${shadow.live_alarms}`,
    Degraded: Object.entries(unit.degraded).map(([tag, why]) => `${tag} (${words(why)})`).join(", "),
    Drifting: unit.drifting.join(", "),
    Shelved: Object.entries(unit.shelves).map(([fault, end]) => `${fault} until ${when(end)}`).join(", "),
  };
  const label = words(state.state) + (state.alarm ? `, ${state.priority} priority` : "");
  return make("article", state.alarm ? `alarm ${state.priority}` : state.state,
    make("h3", "", name, make("span", "state", label)),
    state.fault && make("p", "fault", state.fault),
    make("dl", "", ...Object.entries(facts).flatMap(([term, text]) =>
      text ? [make("dt", "", term), make("dd", "", text)] : [])),
    make("div", "trends", ...unit.trends.map((each) => trend(each, unit.period))));
}

function fill(id, ...children) {
  document.getElementById(id).replaceChildren(...children);
}

function warn(troubles) {
  fill("troubles", troubles.join("; "));
  document.getElementById("troubles").hidden = !troubles.length;
}

function show(view) {
  const units = Object.entries(view.units).sort((a, b) => b[1].state.alarm - a[1].state.alarm);
  const alarms = units.filter(([, unit]) => unit.state.alarm).length;
  document.title = `${alarms ? `(${alarms}) ` : ""}Tocsin ${view.name}`;
  fill("name", view.name);
  fill("time", `${when(view.time)} UTC, ${view.events_waiting} events waiting`);
  warn(view.troubles);
  fill("units", ...units.map(card));
  const active = new Set(units.map(([, unit]) => unit.state.alarm && unit.state.alarm_id));
  fill("events", ...view.events.slice(0, EVENTS_SHOWN).map((event) =>
    row(active.has(event.alarm_id) && event.evidence.length ? `alarm ${event.priority}` : "",
      [when(event.time), event.unit, words(event.event), event.fault, event.detail || event.top_tags])));
  fill("sources", ...[["SCADA", view.scada], ...Object.entries(view.sources)].map(([name, health]) =>
    row("", [name, health.connected ? "connected" : `down: ${health.error}`,
      ...["messages", "malformed", "refused", "reconnects"].map((key) => health[key].toLocaleString("en"))])));
}

async function refresh() {
  try {
    show(await (await fetch("status.json", { signal: AbortSignal.timeout(6000) })).json());
    document.body.classList.remove("stale");
  } catch {
    warn(["The agent does not answer. What is below is out of date."]);
    document.body.classList.add("stale");
  }
  setTimeout(refresh, 1000);
}

refresh();
