// Rows are drawn a page at a time and diffed when opened, which keeps 5,000 sessions quick.
const PAGE = 100;
const OPEN_AT_FIRST = 5;
const { rows, sessions_url: sessionsUrl } = JSON.parse(document.getElementById("data").textContent);
const [show, search, count, more] = ["show", "search", "count", "more"].map((id) => document.getElementById(id));
const body = document.querySelector("#sessions tbody");
const headers = [...document.querySelectorAll("#sessions th")];
let matching = [];
let drawn = 0;

rows.forEach((row, rank) => Object.assign(row, { rank, open: (row.worse || row.outcome === "not scored") && rank < OPEN_AT_FIRST }));

// Children are appended as nodes or text, never parsed, so recorded markup stays text.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function wordDiff(before, after) {
  const [a, b] = [before, after].map((text) => text.match(/\s*(?:[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]|[\p{L}\p{M}\p{N}]+|\S)/gu) ?? []);
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  const same = (i, j) => a[i].trim() === b[j].trim();
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = same(i, j) ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const [left, right] = [[], []];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (i < a.length && j < b.length && same(i, j)) {
      left.push(a[i++]);
      right.push(b[j++]);
    } else if (j === b.length || (i < a.length && common[i + 1][j] >= common[i][j + 1])) {
      left.push(element("del", {}, a[i++]));
    } else {
      right.push(element("ins", {}, b[j++]));
    }
  }
  return [left, right];
}

function titled(title, ...children) {
  return element("div", { className: "answer" }, element("h3", {}, ...title), ...children);
}

function text(words, className = "text") {
  return element("div", { className }, ...words);
}

function kitaruLink(sessionId) {
  return sessionId ? [" · ", element("a", { href: sessionsUrl + sessionId }, "open in Kitaru")] : [];
}

function toolPath(steps, otherSteps, changedTag) {
  const items = steps.map((step) => element("li", {}, otherSteps.includes(step) ? step : element(changedTag, {}, step)));
  return steps.length || otherSteps.length ? [element("ol", { className: "path" }, ...(items.length ? items : ["No tool was called."]))] : [];
}

function side(title, path, words, explanation, sessionId) {
  return titled([title, ...kitaruLink(sessionId)], ...path, text(words), text([explanation ? `Evaluator: ${explanation}` : ""], "quiet text"));
}

function otherReplay({ side: which, session_id: sessionId, outcome, answer }) {
  return titled([which === "candidate" ? "Repeat" : "Control", ` · ${outcome}`, ...kitaruLink(sessionId)], text([answer]));
}

function detail(row) {
  const { baseline_answer: before = "", candidate_answer: after = "", baseline_path: oldPath = [], candidate_path: newPath = [], other_replays: others = [] } = row;
  const [left, right] = after ? wordDiff(before, after) : [[before], [row.replay_id ? "It gave no answer." : "There is no replay of this session."]];
  const facts = [
    ...(row.measures.length > 1 ? row.measures : []),
    ...(row.repeats.length > 1 ? [`repeats: ${row.repeats.join(", ")}`] : []),
    ...(row.control ? [`control: ${row.control}`] : []),
  ];
  const compare = `${sessionsUrl}compare?${new URLSearchParams({ left: row.baseline_id, right: row.replay_id })}`;
  return element("tr", { className: "detail" }, element("td", { colSpan: headers.length },
    ...(row.reason && row.outcome !== "not scored" ? [titled([`Why it ${row.outcome === "not replayed" ? "has no result" : row.outcome}`], text([row.reason]))] : []),
    titled(["Input"], text([row.question ?? ""])),
    element("div", { className: "columns" },
      side("Baseline", toolPath(oldPath, row.replay_id ? newPath : oldPath, "del"), left, row.baseline_explanation, row.baseline_id),
      side("Candidate", row.replay_id ? toolPath(newPath, oldPath, "ins") : [], right, row.candidate_explanation, row.replay_id)),
    ...(row.assisted_calls.length ? [titled(["Answered by a tool rule"], ...row.assisted_calls.map((call) => text([call])))] : []),
    element("div", { className: "columns" }, ...others.map(otherReplay)),
    element("p", { className: "quiet" }, ...facts.map((fact) => `${fact} · `), row.replay_id ? element("a", { href: compare }, "Compare the two in Kitaru") : "")));
}

function score(value) {
  return value == null ? "–" : Math.abs(value) < 1e15 ? value.toFixed(2) : value.toExponential(2);
}

function draw(row) {
  const toggle = element("button", { className: "plain", ariaExpanded: row.open }, `#${row.number}`);
  const question = row.question ?? "";
  const moved = row.behaviour && !row.summary.includes(row.behaviour) ? `\n${row.behaviour}` : "";
  const cells = [
    toggle,
    element("span", { className: `badge ${row.outcome}` }, row.outcome),
    score(row.before),
    score(row.after),
    row.summary + moved,
    question.length > 90 ? `${question.slice(0, 90)}…` : question,
  ];
  const line = element("tr", { className: "session" }, ...cells.map((cell) => element("td", { className: typeof cell === "string" ? "text" : "" }, cell)));
  toggle.onclick = () => {
    toggle.ariaExpanded = row.open = !row.open;
    if (row.open) line.after(detail(row));
    else line.nextElementSibling.remove();
    remember({ open: rows.filter((each) => each.open).map((each) => each.number).join(".") || "none" });
  };
  body.append(line, ...(row.open ? [detail(row)] : []));
}

function drawMore() {
  matching.slice(drawn, drawn + PAGE).forEach(draw);
  drawn = Math.min(matching.length, drawn + PAGE);
  count.textContent = `${drawn} of ${matching.length} shown`;
  more.hidden = drawn === matching.length;
}

function searchable(row) {
  const texts = [
    `#${row.number}`, row.summary, row.behaviour, row.question, row.baseline_answer, row.candidate_answer, row.baseline_explanation,
    row.candidate_explanation, row.baseline_path, row.candidate_path, row.assisted_calls, row.other_replays?.map((each) => each.answer),
  ];
  return (row.searchable ??= texts.flat().join("\n").toLowerCase());
}

// The address holds the view, so that Back restores it and a link shares it.
function view() {
  return new URLSearchParams(location.hash.slice(1));
}

function remember(changes) {
  const kept = Object.entries({ ...Object.fromEntries(view()), ...changes }).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(kept)}`);
}

function refresh() {
  const { show: name = "", search: words = "", sort = "rank", descending, open } = Object.fromEntries(view());
  show.value = [...show.options].some((option) => option.value === name) ? name : "";
  if (search.value !== words) search.value = words;
  if (open) {
    const opened = new Set(open.split(".").map(Number));
    rows.forEach((row) => (row.open = opened.has(row.number)));
  }
  for (const header of headers) header.ariaSort = view().get("sort") === header.dataset.key ? (descending ? "descending" : "ascending") : null;
  rows.sort((a, b) => (a[sort] == null) - (b[sort] == null) || (descending ? -1 : 1) * ((a[sort] > b[sort]) - (a[sort] < b[sort])) || a.rank - b.rank);
  const wanted = words.trim().toLowerCase();
  matching = rows.filter((row) => (!show.value || row.filters.includes(show.value)) && (!wanted || searchable(row).includes(wanted)));
  body.replaceChildren();
  drawn = 0;
  drawMore();
}

function change(changes) {
  remember(changes);
  refresh();
}

for (const header of headers) {
  header.firstElementChild.onclick = () => change({ sort: header.dataset.key, descending: header.ariaSort === "ascending" && "yes" });
}
show.onchange = () => change({ show: show.value });
search.oninput = () => change({ search: search.value });
more.onclick = drawMore;
window.onhashchange = () => {
  refresh();
  show.scrollIntoView();
};
refresh();
