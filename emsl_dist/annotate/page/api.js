// Requests to the server, and the job's state that comes with every reply.

import { calm, say, warn } from "./status.js";

const token = new URLSearchParams(location.search).get("token") ?? "";
const random = () => [...crypto.getRandomValues(new Uint32Array(3))].map((n) => n.toString(36)).join("");
const browser = (localStorage["emsl.browser"] ??= random());
const tab = `${browser}:${(sessionStorage["emsl.tab"] ??= random())}`;
const TIMEOUT_MS = 30000;
const SLOW_ROUTES = ["search", "results"]; // they may have to load a model or a table first

export const state = { classes: [], last: -1, person: null };
export const events = new EventTarget();

export class Refusal extends Error {}

export const address = (path, more = {}) =>
  `${path}?${new URLSearchParams({ token, job: state.job ?? "", ...more })}`;

/** Return the reply. While there is none, ask again: every request is safe to repeat. */
export async function call(route, fields = {}, waiting = "") {
  for (let pause = 100; ; pause = Math.min(2 * pause, 1000)) {
    const request = { tab, person: state.person, job: state.job, last: state.last, ...fields };
    let reply, response;
    try {
      const signal = SLOW_ROUTES.includes(route) ? null : AbortSignal.timeout(TIMEOUT_MS);
      response = await fetch(address(`api/${route}`), { method: "POST", body: JSON.stringify(request), signal });
      reply = await response.json();
    } catch {
      // A proxy's own page of error is no reply either.
    }
    if (reply && (response.ok || (reply.error && response.status < 502))) {
      calm("connection");
      if (!response.ok) throw new Refusal(reply.error);
      takeState(reply.state);
      return reply;
    }
    if (waiting) say(waiting);
    if (pause > 200) {
      warn("emsl annotate does not reply. If it has stopped, run the same command again, and this page goes on.", "connection");
    }
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/** Send something that changes the job. Returns the reply, or null once the refusal is shown. */
export async function change(route, fields, done) {
  say("Saving…");
  try {
    const step = `${browser}:${random()}`;
    const reply = await call(route, { step, ...fields }, "Not confirmed yet. Trying again…");
    calm();
    say(done);
    return reply;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    say("Not saved.");
    warn(error.message);
    return null;
  }
}

/** The part of a request that says which sample, as this browser saw it. */
export const item = ({ row, version, seen }, said) => ({ row, version, seen, ...said });

/** Wrap a function that gives a promise, so that only its latest call's reply is used. */
export function latestOnly() {
  let latest = 0;
  return async (promise) => {
    const own = ++latest;
    const reply = await promise;
    return own === latest ? reply : null;
  };
}

function takeState(next) {
  if (next.last < state.last) return; // an older reply has come late
  Object.assign(state, next);
  events.dispatchEvent(new Event("state"));
}
