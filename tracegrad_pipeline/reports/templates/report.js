// Rows are drawn a page at a time and diffed when opened, which keeps 5,000 sessions quick.
const PAGE = 100;
const OPEN_AT_FIRST = 5;
const { rows, sessions_url: sessionsUrl } = JSON.parse(document.getElementById("data").textContent);
const [outcome, search, count, more] = ["outcome", "search", "count", "more"].map((id) => document.getElementById(id));
const body = document.querySelector("#sessions tbody");
const headers = [...document.querySelectorAll("#sessions th")];
let matching = [];
let drawn = 0;

rows.forEach((row, rank) => Object.assign(row, { rank, open: row.worse && rank < OPEN_AT_FIRST }));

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

function side(title, words, explanation, sessionId) {
  const link = sessionId ? [" · ", element("a", { href: sessionsUrl + sessionId }, "open in Kitaru")] : [];
  return element("div", { className: "answer" },
    element("h3", {}, title, ...link),
    element("div", { className: "text" }, ...words),
    element("p", { className: "quiet text" }, explanation ? `Evaluator: ${explanation}` : ""));
}

function detail(row) {
  const { baseline_answer: before = "", candidate_answer: after = "" } = row;
  const [left, right] = after ? wordDiff(before, after) : [[before], []];
  const facts = [
    ...(row.measures.length > 1 ? row.measures : []),
    ...(row.repeats.length > 1 ? [`repeats: ${row.repeats.join(", ")}`] : []),
    ...(row.control ? [`control: ${row.control}`] : []),
  ];
  return element("tr", { className: "detail" }, element("td", { colSpan: headers.length },
    element("div", { className: "answer" }, element("h3", {}, "Input"), element("div", { className: "text" }, row.question ?? "")),
    element("div", { className: "columns" },
      side("Baseline", left, row.baseline_explanation, row.baseline_id),
      side("Candidate", right, row.candidate_explanation, row.replay_id)),
    element("p", { className: "quiet" }, facts.join(" · "))));
}

function draw(row) {
  const toggle = element("button", { className: "plain", ariaExpanded: row.open }, `#${row.number}`);
  const question = row.question ?? "";
  const cells = [
    toggle,
    element("span", { className: `badge ${row.outcome}` }, row.outcome),
    row.before?.toFixed(2) ?? "–",
    row.after?.toFixed(2) ?? "–",
    row.summary,
    question.length > 90 ? `${question.slice(0, 90)}…` : question,
  ];
  const line = element("tr", { className: "session" }, ...cells.map((cell) => element("td", { className: typeof cell === "string" ? "text" : "" }, cell)));
  toggle.onclick = () => {
    toggle.ariaExpanded = row.open = !row.open;
    if (row.open) line.after(detail(row));
    else line.nextElementSibling.remove();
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
  const texts = [`#${row.number}`, row.summary, row.question, row.baseline_answer, row.candidate_answer, row.candidate_explanation];
  return (row.searchable ??= texts.join("\n").toLowerCase());
}

function refresh() {
  const wanted = search.value.trim().toLowerCase();
  const chosen = (row) => !outcome.value || row.outcome === outcome.value || row[outcome.value] === true;
  matching = rows.filter((row) => chosen(row) && (!wanted || searchable(row).includes(wanted)));
  body.replaceChildren();
  drawn = 0;
  drawMore();
}

for (const header of headers) {
  header.firstElementChild.onclick = () => {
    const direction = header.ariaSort === "ascending" ? -1 : 1;
    headers.forEach((each) => each.removeAttribute("aria-sort"));
    header.ariaSort = direction === 1 ? "ascending" : "descending";
    const key = header.dataset.key;
    rows.sort((a, b) => (a[key] == null) - (b[key] == null) || direction * ((a[key] > b[key]) - (a[key] < b[key])) || a.rank - b.rank);
    refresh();
  };
}
outcome.onchange = search.oninput = refresh;
more.onclick = drawMore;
refresh();
