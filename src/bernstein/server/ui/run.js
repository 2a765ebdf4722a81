// One run: its figures, what needs a person, its charts and its tasks.

import { graph, timeline } from "./charts.js";
import { $, bar, button, draw, h, nothing, title } from "./dom.js";
import { taskLink } from "./place.js";
import { ORDER, badge, compact, count, dollars, duration, label, number, tone, when } from "./words.js";

const PAGE = 50;
const LISTED = 5;
let [first, shown] = [0, null];

const figure = (name, value, aside, ...more) => h("div", {}, h("h2", {}, name), h("p", {}, h("b", {}, value), " ", aside), more);
const statuses = (run) => Object.keys(run.counts).sort((one, other) => ORDER.indexOf(one) - ORDER.indexOf(other));

function filter(status) {
  [$("status").value, $("search").value] = [status, ""];
  turnTo(0);
  $("status").focus();
}

function heading(run, mayCommand) {
  const stop = () => Object.assign($("stopping"), { returnValue: "", run: run.id }).showModal();
  return [
    h("div", {}, h("h1", {}, run.name || run.id), badge(run.status)),
    h("p", { class: "dim" }, h("code", {}, run.id), ` · onto ${run.target} · began ${when(run.began)}`),
    mayCommand && run.status === "running" && button("Stop…", stop),
  ];
}

function figures(run, now) {
  const { counts, cost_usd: cost, budget_usd: budget } = run;
  const used = budget ? Math.min((cost ?? 0) / budget, 1) : 0;
  const key = (status) => button(`${number(counts[status])} ${label(status)}`, () => filter(status), { class: `key ${tone(status)}`, "data-key": status });
  const note = (text) => h("p", { class: "dim" }, text);
  return [
    figure("Tasks", number((counts.done ?? 0) + (counts.no_changes ?? 0)), `of ${number(run.tasks)} done`,
      bar(statuses(run).map((status) => [tone(status), counts[status] / run.tasks])), h("div", { class: "keys" }, statuses(run).map(key))),
    figure("Agents", run.agents, `of ${run.max_agents} at work`, bar([["busy", Math.min(run.agents / run.max_agents, 1)]])),
    figure("Spend", cost == null ? "–" : dollars(cost), budget ? `of ${dollars(budget)}` : "no budget",
      budget && bar([[used >= 1 ? "bad" : used > 0.8 ? "ask" : "busy", used]]) || null,
      !run.cost_complete && note(cost == null ? "No cost is known" : "Some costs are not known")),
    figure("Elapsed", duration(now - run.began)),
    figure("Denied", number(run.denied), run.denied === 1 ? "request" : "requests"),
  ];
}

function attention(run, lists) {
  const item = (task) => h("li", {}, badge(task.status), h("div", {}, taskLink(run.id, task.id, task.title), h("p", { class: "dim" }, task.reason)));
  const more = (tasks) => tasks.length > LISTED &&
    h("li", {}, button(`All ${number(tasks.length)} ${label(tasks[0].status)}`, () => filter(tasks[0].status), { class: "plain" }));
  return lists.flat().length ? [title("Needs attention"), h("ul", { class: "list attention" }, lists.map((tasks) => [tasks.slice(0, LISTED).map(item), more(tasks)]))] : [];
}

function queue(run, tasks) {
  const item = (task) => h("li", {}, h("div", { class: "clipped" }, taskLink(run.id, task.id, task.title)), badge(task.status));
  const rest = run.queue.length - tasks.length;
  if (!tasks.length) return [title("Merge queue"), nothing("Nothing waits to land.")];
  return [title("Merge queue", count(run.queue.length, "change")), h("ol", { class: "list" }, tasks.map(item)), rest > 0 && nothing(`and ${number(rest)} more`)];
}

function models(rows) {
  const total = rows.reduce((sum, row) => sum + (row.cost_usd ?? 0), 0);
  const item = (row) => h("li", { class: "model" },
    h("span", { class: "clipped" }, row.model), h("b", {}, row.cost_complete || row.cost_usd == null ? "" : "about ", dollars(row.cost_usd)),
    bar([["busy", total && (row.cost_usd ?? 0) / total]]),
    h("p", { class: "dim" }, `${count(row.calls, "call")} · ${compact(row.input_tokens)} tokens in · ${compact(row.output_tokens)} out`));
  const costliest = rows.toSorted((one, other) => other.cost_usd - one.cost_usd);
  return [title("Cost by model"), rows.length ? h("ul", { class: "list" }, costliest.map(item)) : nothing("The gateway has seen no model call.")];
}

function sentences(name, lines, otherwise) {
  const rest = lines.length > 20 && nothing(`and ${number(lines.length - 20)} more, in: bernstein status`);
  return [title(name), lines.length ? h("ul", { class: "list" }, lines.slice(0, 20).map((line) => h("li", {}, h("div", {}, line)))) : nothing(otherwise), rest];
}

function table(run, page, total) {
  if (!total) return nothing("No task matches.");
  const took = (spans) => (spans.some((span) => span.ended) ? duration(spans.reduce((sum, span) => sum + (span.ended ?? span.began) - span.began, 0)) : "");
  const kinds = { Status: "status", Task: "name", Agent: "extra agent", Tries: "extra amount", Time: "extra amount", Cost: "extra amount" };
  const row = (task) => [
    badge(task.status),
    [taskLink(run.id, task.id, task.title), " ", h("code", { class: "dim" }, task.id)],
    [task.agent, " ", h("span", { class: "dim" }, task.model)],
    task.spans.length || "",
    took(task.spans),
    task.cost_usd == null ? "" : dollars(task.cost_usd),
  ].map((cell, at) => h("td", { class: Object.values(kinds)[at] }, cell));
  const turn = (name, to, possible) => button(name, () => possible && turnTo(to), { "aria-disabled": !possible && "true" });
  return [
    h("table", {}, h("thead", {}, h("tr", {}, Object.entries(kinds).map(([name, kind]) => h("th", { class: kind }, name)))),
      h("tbody", {}, page.map((task) => h("tr", {}, row(task))))),
    total > PAGE && h("footer", {}, h("span", { class: "dim" }, `${number(first + 1)}–${number(first + page.length)} of ${number(total)}`),
      turn("Previous", first - PAGE, first > 0), turn("Next", first + PAGE, first + PAGE < total)),
  ];
}

function turnTo(at) {
  const [{ run, tasks }, words, status] = [shown, $("search").value.trim().toLowerCase(), $("status").value];
  const fits = (task) => [task.status, ""].includes(status) && [task.id, task.title, task.role, task.agent, task.model].join(" ").toLowerCase().includes(words);
  const fitting = [...tasks.values()].filter(fits);
  first = at < fitting.length ? at : 0;
  const page = fitting.slice(first, first + PAGE);
  draw($("tasks"), [run.id, page, first, fitting.length], () => table(run, page, fitting.length));
}

for (const id of ["search", "status"]) $(id).addEventListener("input", () => turnTo(0));

/** `tasks` is a Map by id, and `edition` changes whenever it does. */
export function showRun({ run, tasks, edition }, mayCommand) {
  if (shown?.run.id !== run.id) [first, $("status").value, $("search").value] = [0, "", ""];
  shown = { run, tasks };
  const [all, now] = [[...tasks.values()], run.status === "running" ? Math.max(Date.now() / 1000, run.last) : run.last];
  const urgent = ["awaiting_approval", "failed"].map((status) => all.filter((task) => task.status === status));
  const waiting = run.queue.slice(0, 8).map((id) => tasks.get(id)).filter(Boolean);
  const chosen = $("status").value;
  const options = [...new Set([...statuses(run), chosen])].filter(Boolean);
  draw($("heading"), [run.id, run.status, mayCommand], () => heading(run, mayCommand));
  draw($("figures"), [run, Math.round(now)], () => figures(run, now));
  draw($("attention"), [run.id, urgent.map((list) => [list.length, list.slice(0, LISTED)])], () => attention(run, urgent));
  draw($("queue"), [run.id, run.queue.length, waiting], () => queue(run, waiting));
  draw($("models"), run.by_model, () => models(run.by_model));
  draw($("denials"), run.denials, () => sentences("Denials", run.denials, "Nothing was denied."));
  draw($("notes"), run.notes, () => (run.notes.length ? sentences("Notes", run.notes) : []));
  draw($("status"), options, () => ["", ...options].map((value) => h("option", { value, selected: value === chosen }, label(value) || "Any status")));
  turnTo(first);
  const room = Math.max($("graph").parentNode.clientWidth - 30, 100);
  draw($("graph"), [edition, room], () => graph(run.id, all, room));
  draw($("timeline"), [edition, room, run.agents && Math.round(now)], () => timeline(run, all, room, now));
}
