// @ts-check
// Keeps the page current. The server sends a new rendering whenever what it shows changes.
import { patchChildren } from './patch.js';

const RETRY_MS = 1000;
/** The server sends something every 3 s. */
const SILENCE_MS = 10_000;
const TYPING_MS = 120;

const [page, link, offline] = ['page', 'link', 'offline'].map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);
/** @type {EventSource | undefined} */
let source;
let timer = 0;

/** @param {'Live' | 'Offline'} state */
function showLink(state) {
  if (link.textContent === state) return;
  link.textContent = state;
  link.dataset.state = state.toLowerCase();
  offline.hidden = state === 'Live';
}

/**
 * @param {() => void} action
 * @param {number} delay
 */
function schedule(action, delay) {
  clearTimeout(timer);
  timer = setTimeout(action, delay);
}

function disconnect() {
  source?.close();
  clearTimeout(timer);
}

function lost() {
  disconnect();
  showLink('Offline');
  schedule(connect, RETRY_MS);
}

function heard() {
  showLink('Live');
  schedule(lost, SILENCE_MS);
}

function connect() {
  disconnect();
  // A browser opens only six connections to one server, so hidden tabs hold none.
  if (document.hidden) return;
  schedule(lost, SILENCE_MS);
  source = new EventSource(location.href);
  source.addEventListener('error', lost);
  source.addEventListener('unchanged', heard);
  source.addEventListener('signed-out', reload);
  source.addEventListener('message', ({ data }) => {
    /** @type {{user: string, html: string}} */
    const { user, html } = JSON.parse(data);
    if (user !== page.dataset.user) return reload();
    heard();
    const template = document.createElement('template');
    template.innerHTML = html;
    showTimes(template.content);
    patchChildren(page, template.content);
  });
}

function reload() {
  disconnect();
  location.reload();
}

/** @param {ParentNode} root */
function showTimes(root) {
  for (const time of root.querySelectorAll('time')) {
    const then = new Date(time.dateTime);
    const text = ago((Date.now() - then.getTime()) / 1000);
    if (time.textContent !== text) time.textContent = text;
    time.title ||= dates.format(then);
  }
}

const dates = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'long' });

/** @param {number} seconds */
function ago(seconds) {
  if (seconds < 5) return 'just now';
  if (seconds < 60) return `${Math.floor(seconds)} s ago`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min ago`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h ago`;
  return `${Math.floor(seconds / 86_400)} days ago`;
}

/**
 * Puts a filter form's fields in the address, so that the view has a link, and follows that view.
 * @param {Event} event
 */
function filter(event) {
  const form = event.target instanceof Element && event.target.closest('form.filters');
  if (!(form instanceof HTMLFormElement)) return;
  event.preventDefault();
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  const url = new URL(location.href);
  url.search = new URLSearchParams(fields.filter(([, value]) => value)).toString();
  history.replaceState(null, '', url);
  disconnect();
  schedule(connect, TYPING_MS);
}

page.addEventListener('input', filter);
page.addEventListener('submit', filter);
document.addEventListener('visibilitychange', connect);
// A reload must not overtake the visitor's own step, as it would on signing out. If the page stays after all, it resumes.
window.addEventListener('beforeunload', () => {
  disconnect();
  schedule(connect, SILENCE_MS);
});
showTimes(page);
setInterval(showTimes, 1000, page);
connect();
