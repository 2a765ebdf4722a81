// Signing in, choosing what to show, and keeping it fresh.

import { get, hasToken, listen, post, signIn, signOut } from "./api.js";
import { showAudit } from "./audit.js";
import { $, button, draw, h, spelled } from "./dom.js";
import { go, place, tab, to } from "./place.js";
import { showRun } from "./run.js";
import { openTask, showTask } from "./task.js";
import { count, when } from "./words.js";

// An engine that dies writes no record, and an agent's output is none either.
const [POLL_MS, BUSY_POLL_MS, LEAST_REST_MS] = [5000, 1500, 400];
const THEMES = ["auto", "light", "dark"];
let [listing, held, stream, audited, edition, refusal] = [null, null, null, null, 0, ""];
/** How soon the loop is wanted again, and how to end its wait. */
let [wanted, wake] = [null, () => {}];

function showOnly(name) {
  for (const id of ["sign-in", "empty", "run", "audit"]) $(id).hidden = id !== name;
  $("views").hidden = name === "sign-in";
  $("runs").hidden = name === "sign-in" || !listing?.runs.length;
  $("sign-out").hidden = name === "sign-in" || !hasToken();
}

function report(problem, link) {
  $("problem").hidden = !problem;
  draw($("problem"), problem, () => problem);
  draw($("link"), link, () => link && h("span", { class: `key ${["Live", "Read-only"].includes(link) ? "good" : "bad"}` }, link));
}

/** What is left when the log does not verify: the line that fails, and a way to stop whatever still runs. */
function showDamage({ stale, faulty_line: faulty, going = [], may_stop: mayStop } = {}) {
  const canStop = mayStop && going.length > 0;
  const stop = () => Object.assign($("stopping"), { returnValue: "", run: undefined }).showModal();
  $("damage").hidden = !(stale && (faulty || canStop));
  $("problem").classList.toggle("alarm", Boolean(stale));
  draw($("damage"), [faulty, canStop], () => [
    h("header", {}, h("h2", {}, faulty ? `The record that fails: ${faulty.where}` : "A run is still going"), canStop && button("Stop every run…", stop)),
    faulty && h("p", { class: "dim" }, "This is the line as it is on disk now. Nothing in it is proved."),
    faulty && h("pre", {}, faulty.line),
  ]);
}

async function readRun(id, afresh = false) {
  const before = !afresh && held?.run.id === id ? held : { tasks: new Map(), seq: -1 };
  const changed = await get(["runs", id, "tasks"], { after: before.seq });
  if (before === held && changed.run.status !== held.run.status) return readRun(id, true);
  for (const task of changed.tasks) before.tasks.set(task.id, task);
  edition += changed.tasks.length > 0 || before.seq < 0;
  held = { run: changed.run, tasks: before.tasks, seq: changed.seq, edition };
}

const chosenRun = () => place().run ?? listing?.runs[0]?.id;

async function load() {
  listing = await get(["runs"]);
  const [{ view, of, run: named = "" }, id] = [place(), chosenRun()];
  const option = (run) => h("option", { value: run.id, selected: run.id === named }, spelled(`${run.name.slice(0, 40)} · ${run.status} · ${count(run.tasks, "task")} · ${when(run.began)}`));
  draw($("project"), listing.project, () => listing.project);
  draw($("runs"), [listing.runs, named], () => [h("option", { value: "" }, "Latest run"), listing.runs.map(option)]);
  draw($("views"), [view, named], () => [["Run", undefined], ["Audit", "audit"]].map(([name, one]) => tab(name, { view: one, of: null, task: null, part: null }, one === view)));
  showDamage(listing);
  if (listing.stale) report(listing.problem, "Out of date");
  openTask(id);
  if (view === "audit") {
    showOnly("audit");
    if (audited !== (audited = JSON.stringify([named, of]))) showAudit(id);
  } else if (id) {
    await readRun(id);
    showOnly("run");
    showRun(held, listing.may_stop);
  } else showOnly(listing.stale ? null : "empty");
  const waiting = held?.run.counts.awaiting_approval;
  document.title = spelled(`${waiting ? `(${waiting}) ` : ""}${listing.project} · Bernstein`);
  report(listing.problem ?? refusal, listing.stale ? "Out of date" : listing.may_command ? "Live" : "Read-only");
  await showTask(held ?? { tasks: new Map() }, listing.may_command, refresh);
  if (!(stream || listing.problem || document.hidden)) {
    stream = new AbortController();
    listen(() => refresh("soon"), stream.signal).catch(() => {}).then(() => (stream = null));
  }
}

function fail(error) {
  if (error.status === undefined) reportError(error);
  if (error.status === 404) showOnly(null);
  if (listing?.stale && error.status && error.status !== 401 && error.status !== 403) return report(listing.problem, "Out of date");
  if (error.status !== 401 && error.status !== 403) return report(error.message, error.status ? "" : "Offline");
  $("refused").textContent = hasToken() ? "That token is not valid here. A link ends with the server that printed it." : "";
  signOut();
  [listing, held, audited] = [null, null, null];
  openTask(null);
  showOnly("sign-in");
  showDamage();
  report("", "");
  $("token").focus();
}

function refresh(urgency) {
  if (wanted !== "now") wanted = urgency === "soon" ? "soon" : "now";
  wake();
}

function sleep(ms) {
  return new Promise((resolve) => {
    const timer = Number.isFinite(ms) && setTimeout(resolve, ms);
    wake = () => resolve(clearTimeout(timer));
  });
}

/** One load at a time. After each it rests three times as long, so that a large run does not keep the server busy. */
async function keepFresh() {
  for (;;) {
    const began = performance.now();
    wanted = null;
    await load().catch(fail);
    const ended = performance.now();
    const rest = Math.max(LEAST_REST_MS, Math.min(3 * (ended - began), POLL_MS));
    const poll = $("sign-in").hidden && !document.hidden ? Math.max(rest, held?.run.agents ? BUSY_POLL_MS : POLL_MS) : Infinity;
    const left = () => ended + (wanted === "now" ? 0 : wanted ? rest : poll) - performance.now();
    while (left() > 0) await sleep(left());
  }
}

function arrive() {
  const { token, view } = place();
  if (token !== undefined) {
    signIn(token);
    history.replaceState(null, "", location.pathname + to({ token: null }).replace(/^#$/, ""));
  }
  if (view !== "audit") audited = null;
  refusal = "";
  if (listing) openTask(chosenRun());
  refresh();
}

function setTheme(theme) {
  localStorage.setItem("theme", (document.documentElement.dataset.theme = theme));
  $("theme").textContent = `Theme: ${theme}`;
}

$("theme").addEventListener("click", () => setTheme(THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length]));
$("runs").addEventListener("change", () => go({ run: $("runs").value, task: null, part: null, of: null }));
$("sign-out").addEventListener("click", () => location.reload(signOut()));
$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn($("token").value.trim());
  event.target.reset();
  refresh();
});
$("stopping").addEventListener("close", async ({ target: { returnValue: how, run } }) => {
  if (how) refusal = await post(["stop"], { run, force: how === "force" }).then(() => "", (error) => `The run was not stopped: ${error.message}`);
  refresh();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, dialog") || $("run").hidden) return;
  event.preventDefault();
  $("search").focus();
});
// A browser allows a server few connections, so a tab in the background gives its own up.
document.addEventListener("visibilitychange", () => (document.hidden ? stream?.abort() : refresh()));
addEventListener("resize", () => held && !$("run").hidden && showRun(held, listing.may_stop));
addEventListener("hashchange", arrive);
setTheme(localStorage.getItem("theme") ?? "auto");
arrive();
keepFresh();
