"use strict";
const samples = JSON.parse(document.getElementById("samples").textContent);
const SHOWN_AT_ONCE = 200;

// Text is only ever set through textContent, so it cannot become markup.
function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function describe(values) {
  const show = (value) => (value === null ? "missing" : Number(value.toPrecision(4)));
  return Object.entries(values).map(([name, value]) => `${name} ${show(value)}`).join(", ");
}

function listSamples(details) {
  const { total, shown } = samples[details.dataset.row];
  const query = details.querySelector("input").value.toLowerCase();
  const matches = shown.filter(([item, change, values, text]) =>
    [item, change && "changed", describe(values), ...Object.values(text)]
      .join("\n").toLowerCase().includes(query));
  // Under a finding, its own items lead: the claim's other metrics may have moved others.
  const first = new Set(JSON.parse(details.dataset.first));
  matches.sort(([one], [other]) => first.has(other) - first.has(one));
  const entries = matches.slice(0, SHOWN_AT_ONCE).map(([item, change, values, text]) => {
    const entry = element("li", change ? "changed" : "", "");
    entry.append(element("b", "", item), " ");
    if (change) entry.append(element("span", "badge note", `changed ${change}`), " ");
    entry.append(element("span", "quiet", describe(values)));
    for (const [field, content] of Object.entries(text)) {
      const line = element("div", "text", content);
      line.prepend(element("span", "quiet", `${field}: `));
      entry.append(line);
    }
    return entry;
  });
  details.querySelector("ol").replaceChildren(...entries);
  const rest = total > shown.length ? ` ${total - shown.length} more are in samples.jsonl.` : "";
  details.querySelector(".count").textContent = `Showing ${entries.length} of ${matches.length}.${rest}`;
}

for (const details of document.querySelectorAll("details.samples")) {
  details.addEventListener("toggle", () => details.open && listSamples(details));
  details.addEventListener("input", () => listSamples(details));
  if (details.open) listSamples(details);
}

function filterClaims() {
  const query = document.getElementById("filter").value.toLowerCase();
  const verdict = document.getElementById("verdict").value;
  for (const claim of document.querySelectorAll(".claim")) {
    const results = [...claim.querySelectorAll(".result")];
    claim.hidden = !claim.textContent.toLowerCase().includes(query)
      || (verdict !== "" && !results.some((result) => result.dataset.verdict === verdict));
  }
  for (const group of document.querySelectorAll(".basis, .paper")) {
    group.hidden = !group.querySelector(".claim:not([hidden])");
  }
}

document.querySelector("nav").addEventListener("input", filterClaims);
