// Statuses, times and amounts, for people.

import { h } from "./dom.js";

const TONES = {
  good: ["done", "no_changes", "passed", "verified"],
  bad: ["failed", "error", "timeout", "missing", "no_tests", "set_up"],
  ask: ["awaiting_approval", "paused", "unpromoted", "unverified", "interrupted", "undecided"],
  next: ["checking", "queued"],
  busy: ["running"],
  off: ["blocked", "cancelled", "abandoned"],
  idle: ["pending"],
};
export const ORDER = Object.values(TONES).flat();
const VERDICT_TONES = { allowed: "good", denied: "bad", waiting: "ask" };
export const tone = (status) => Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? VERDICT_TONES[status] ?? "idle";
export const label = (status) => status.replaceAll("_", " ");
export const badge = (status) => h("span", { class: `badge ${tone(status)}` }, label(status));

export const number = (value) => value.toLocaleString("en-US");
export const compact = (value) => value.toLocaleString("en-US", { notation: "compact" });
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const dollars = (value) => (value == null ? "unknown" : `$${value.toFixed(value && value < 0.01 ? 4 : 2)}`);
export const when = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }).replace(/\s/g, " ");

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 60) return seconds > 0 && seconds < 1 ? "<1s" : `${whole}s`;
  const [large, small, units] = whole < 3600 ? [whole / 60, whole % 60, "ms"] : [whole / 3600, Math.floor(whole / 60) % 60, "hm"];
  return `${Math.floor(large)}${units[0]}${small ? ` ${small}${units[1]}` : ""}`;
}
