// One task, in a drawer: its diff, checks, tool calls, output, prompt and lineage, and a verdict on its change.

import { get, post } from "./api.js";
import { patch } from "./diff.js";
import { $, button, draw, facts, h, nothing, notice } from "./dom.js";
import { go, place, tab, taskLink, to } from "./place.js";
import { badge, dollars, label, number } from "./words.js";

const MAX_LINKS = 20;
// Colours and cursor moves, which agents and test runners print freely.
const TERMINAL = /\x1b\[[0-9;?]*[A-Za-z]|\r(?=\n)/g;
/** The open task, with the diff and the lineage that were read for it. */
let open = null;

const code = (text) => text && h("code", {}, text);
const command = (verb) => `bernstein ${verb} ${open.id} --run ${open.run}`;
const read = (part, fields) => get(["runs", open.run, "tasks", open.id, ...(part ? [part] : [])], fields);
const attempt = (task, one, ...body) =>
  h("section", {}, h("h3", {}, `Attempt ${one.number} of ${task.attempts.length} `, h("span", { class: "dim" }, [one.agent, one.model].filter(Boolean).join(" · "))), body);
const eachAttempt = (task, show) => (task.attempts.length ? task.attempts.toReversed().map((one) => attempt(task, one, show(one))) : nothing("No attempt has been made."));

function printed(entry) {
  if (!entry?.text) return null;
  const isPrompt = entry.source === "prompt";
  const cut = !entry.whole && notice("ask", `Only the ${isPrompt ? "start" : "end"} is shown. All of it: `, code(`bernstein logs ${open.run} --task ${open.id} --prompts`));
  return [cut, h("pre", {}, isPrompt ? entry.text : entry.text.replace(TERMINAL, ""))];
}

const texts = (kind, otherwise) => ({
  read: () => read("texts", { kind }),
  show: (task, found) => eachAttempt(task, (one) => printed(found.find((entry) => entry.attempt === one.number)) ?? nothing(otherwise)),
});

function checks(task, found) {
  const check = (one, { name, asks, status, exit_code: exit }) => h("div", { class: "check" },
    h("p", {}, badge(status), h("b", {}, name), h("span", { class: "dim" }, asks, exit ? ` · exit code ${exit}` : "")),
    printed(found.find((entry) => entry.attempt === one.number && entry.source === `check ${name}`)));
  const isNews = (one) => one.failure && one.failure !== task.reason && one.checks.every((row) => row.status === "passed");
  return eachAttempt(task, (one) => [isNews(one) && notice("bad", one.failure), one.checks.length ? one.checks.map((row) => check(one, row)) : nothing("No check has run on it.")]);
}

function lineage(task, { total, files }) {
  const file = (row) => h("div", { class: "file" }, h("p", {}, h("b", {}, code(row.path)), ` ${row.change}, ${row.landed ? "landed" : "not landed"}`),
    facts({ "SHA-256": code(row.sha256), Before: code(row.previous_sha256), Commit: code(row.commit) }));
  const inputs = (one) => facts({
    Routing: one.routing, Base: code(one.base), Prompt: code(one.prompt_sha256), Card: code(one.card_sha256),
    "Drew on": one.sources.length && one.sources.map((source) => h("div", {}, source)),
  });
  return [
    total > files.length && notice("ask", `The first ${number(files.length)} of ${number(total)} files. All of them: `, code(`bernstein lineage show ${open.run}`)),
    eachAttempt(task, (one) => [inputs(one), files.filter((row) => row.attempt === one.number).map(file)]),
  ];
}

function actions(task, { total, calls, unseen }) {
  const call = (row) => h("div", { class: "check" },
    h("p", {}, badge(row.failed ? "failed" : row.verdict), h("b", {}, row.tool),
      h("span", { class: "dim" }, `${row.kind} · record ${row.seq}`, row.approved_by.length ? ` · approved by ${row.approved_by.join(", ")}` : "")),
    row.reason && notice("ask", row.reason),
    h("pre", {}, row.command || row.paths.join("\n") || row.arguments));
  const ofAttempt = (one) => [
    unseen[one.number - 1] && notice("ask", `Calls may be missing: ${unseen[one.number - 1]}.`),
    one.tool_calls ? calls.filter((row) => row.attempt === one.number).map(call) : nothing("No tool call was recorded."),
  ];
  return [
    total > calls.length && notice("ask", `The last ${number(calls.length)} of ${number(total)} calls. All of them: `, code(`bernstein actions ${open.run} --task ${open.id}`)),
    eachAttempt(task, ofAttempt),
  ];
}

const PARTS = {
  Diff: {
    // A diff that is being read is never swapped for another.
    read: async (task, mine) => (mine.diff = mine.diff?.patch_sha256 ? mine.diff : await read("diff")),
    signature: (task, diff) => [diff.patch_sha256, diff.attempt],
    show: (task, diff) => (diff.patch_sha256 ? [h("p", { class: "dim" }, `Attempt ${diff.attempt} · patch `, code(diff.patch_sha256)), patch(diff, command("diff"))] : nothing("It has changed nothing so far.")),
  },
  Checks: { read: () => read("texts", { kind: "check" }), show: checks },
  Actions: {
    async read(task, mine) {
      const version = JSON.stringify([task.status, task.flags, task.attempts.map((one) => one.tool_calls)]);
      if (mine.actions?.version !== version) mine.actions = { version, ...(await read("actions")) };
      return mine.actions;
    },
    show: actions,
  },
  Output: texts("agent", "Its agent has printed nothing."),
  Prompt: texts("prompt", "No prompt was sent."),
  Lineage: {
    async read(task, mine) {
      const version = JSON.stringify([task.commit, task.patch_sha256, task.attempts.length]);
      if (mine.lineage?.version !== version) mine.lineage = { version, ...(await read("lineage")) };
      return mine.lineage;
    },
    show: lineage,
  },
};

function head(task, neededBy) {
  const links = (ids) => ids.length && [ids.slice(0, MAX_LINKS).map((id) => [taskLink(open.run, id), " "]), ids.length > MAX_LINKS && `and ${number(ids.length - MAX_LINKS)} more`];
  return [
    h("div", {}, h("h1", { id: "task-title" }, task.title), task.status && badge(task.status), button("Close", () => $("task").close(), { class: "plain" })),
    task.status && facts({
      Task: code(task.id), Role: task.role, Agent: task.agent, Model: task.model, Cost: task.cost_usd != null && dollars(task.cost_usd),
      Commit: code(task.commit?.slice(0, 12)), Needs: links(task.needs), "Needed by": links(neededBy),
    }),
  ];
}

function verdict(task, diff, refresh) {
  const [{ run, id }, said] = [open, h("p", { class: "bad-text", role: "alert" })];
  const reason = h("input", { placeholder: "Reason, for the log (optional)", "aria-label": "Reason", maxlength: 200 });
  const judge = (how) => async () => {
    form.disabled = true;
    try {
      await post(["tasks", id, how], { run }, { patch_sha256: diff.patch_sha256, reason: reason.value });
      if (form.isConnected) clear("verdict");
      $("task-body").focus();
    } catch (error) {
      said.replaceChildren(h("span", {}, error.message));
      form.disabled = false;
    }
    refresh();
  };
  const form = h("fieldset", { class: "verdict" },
    h("p", {}, "Your verdict is on patch ", code(diff.patch_sha256.slice(0, 12)), ", as shown above. An approved change is merged and checked again before it lands."),
    task.must_sign && h("p", {}, "Approvals in this run must be signed: ", code(`${command("approve")} --patch ${diff.patch_sha256.slice(0, 16)} --key KEY`)),
    h("div", { class: "buttons" }, reason, button("Reject", judge("reject"), { class: "danger" }), diff.whole && !task.must_sign && button("Approve", judge("approve"), { class: "primary" })),
    said);
  return form;
}

function news(task, replaced, halted, refresh) {
  const reload = () => refresh((open.diff = null));
  return [
    task.reason && notice(task.status === "failed" ? "bad" : "ask", h("b", {}, label(task.status), ": "), task.reason),
    halted && notice("ask", "It cannot land while the run is stopped. To continue: ", code(`bernstein resume ${open.run}`)),
    task.flags.map((flag) => notice("", flag)),
    replaced && notice("bad", "Another change has taken the place of the one below. ", button("Show the new change", reload)),
  ];
}

function clear(...parts) {
  for (const part of parts) draw($(`task-${part}`), null, () => []);
}

/** At once, before anything is fetched, so that no verdict is offered beside another task's name. */
export function openTask(run) {
  const { task: id, part } = place();
  if (!(id && run)) {
    open = null;
    return $("task").close();
  }
  if (open?.id !== id || open.run !== run) {
    open = { run, id };
    clear("news", "tabs");
    draw($("task-head"), id, () => head({ title: id }));
  } else if (open.part === part) return;
  open.part = part;
  clear("verdict");
  draw($("task-part"), "waiting", () => nothing("Reading…"));
  if (!$("task").open) $("task").showModal();
  $("task-body").scrollTop = 0;
}

export async function showTask({ run, tasks }, mayCommand, refresh) {
  if (!open) return;
  const [mine, asked] = [open, open.part];
  const isStale = () => open !== mine || mine.part !== asked;
  try {
    const task = await read();
    if (isStale()) return;
    mine.first ??= task.status === "running" ? "Output" : task.status === "failed" ? (task.attempts.at(-1)?.checks.length ? "Checks" : "Output") : "Diff";
    const name = Object.hasOwn(PARTS, asked) ? asked : mine.first;
    const [part, neededBy] = [PARTS[name], [...tasks.values()].filter((one) => one.needs.includes(task.id)).map((one) => one.id)];
    const records = h("a", { href: to({ view: "audit", of: task.id, task: null, part: null }) }, "Records");
    draw($("task-head"), [task, neededBy], () => head(task, neededBy));
    draw($("task-tabs"), name, () => [Object.keys(PARTS).map((one) => tab(one, { part: one }, one === name)), records]);
    const found = await part.read(task, mine);
    if (isStale()) return;
    const replaced = name === "Diff" && found.patch_sha256 && task.patch_sha256 && found.patch_sha256 !== task.patch_sha256;
    const offered = name === "Diff" && mayCommand && task.judgeable && !replaced && found.patch_sha256;
    const halted = task.status === "queued" && ["paused", "interrupted"].includes(run?.status);
    draw($("task-news"), [task.status, task.reason, task.flags, replaced, halted], () => news(task, replaced, halted, refresh));
    draw($("task-part"), [name, part.signature?.(task, found) ?? [task.attempts, found]], () => part.show(task, found));
    draw($("task-verdict"), offered && [offered, task.reason], () => (offered ? verdict(task, found, refresh) : []));
  } catch (error) {
    if (isStale()) return;
    clear("verdict", "news");
    draw($("task-part"), error.message, () => notice("bad", error.message));
  }
}

$("task").addEventListener("close", () => open && !$("task").open && go({ task: null, part: null }));
$("task").addEventListener("click", (event) => event.target === $("task") && $("task").close());
