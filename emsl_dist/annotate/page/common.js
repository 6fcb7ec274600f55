// Requests and elements. Users' text only ever enters the page as text nodes.
"use strict";

const token = new URLSearchParams(location.search).get("token");
const $ = (id) => document.getElementById(id);
const address = (path) => `${path}?token=${encodeURIComponent(token)}`;
const count = (n) => n.toLocaleString("en");

// A reload keeps the tab's name, and so its question and its undo. A duplicated tab copies the
// storage while the name is out of it, and gets its own.
const tab = sessionStorage.getItem("tab") ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
sessionStorage.removeItem("tab");
addEventListener("pagehide", () => sessionStorage.setItem("tab", tab));
addEventListener("pageshow", () => sessionStorage.removeItem("tab"));

async function request(route, fields) {
  let response;
  try {
    const body = JSON.stringify({ tab, ...fields });
    response = await fetch(address(`api/${route}`), { method: "POST", body });
  } catch {
    throw new Error("The server does not answer. Run the command again, and open its new address.");
  }
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.error), { status: response.status });
  return reply;
}

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Lets a long name wrap after its underscores.
const breakable = (name) => name.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]);
const textOf = (answer) =>
  [...answer.present, ...answer.unknown.map((name) => `${name}?`)].join(", ") || "No Finding";

// An error of one kind is not wiped by the success of another.
const errors = new Map();
function showError(kind, message) {
  errors.set(kind, message);
  $("error").textContent = [...new Set(errors.values())].filter(Boolean).join(" ");
  $("error").hidden = !$("error").textContent;
}
