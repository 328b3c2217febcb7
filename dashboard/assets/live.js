// @ts-check
// Keeps the page current. The server sends a new rendering whenever what it shows changes.
import { dress, showTimes } from './dress.js';
import { patchChildren } from './patch.js';

const RETRY_MS = 1000;
/** The server sends something every second. */
const STALE_MS = 2800;
const SILENCE_MS = 10_000;
const TYPING_MS = 120;

const [page, link, offline] = ['page', 'link', 'offline'].map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);
/** @type {EventSource | undefined} */
let source;
let timer = 0;
/** Whether the last rendering has something from a server that no longer answers. */
let isStale = false;

/** @param {'Live' | 'Stale' | 'Offline'} state */
function showLink(state) {
  if (link.textContent === state) return;
  link.textContent = state;
  link.dataset.state = state.toLowerCase();
  offline.hidden = state !== 'Offline';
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
  showLink(isStale ? 'Stale' : 'Live');
  schedule(() => {
    showLink('Stale');
    schedule(lost, SILENCE_MS - STALE_MS);
  }, STALE_MS);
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
    /** @type {{user: string, html: string, stale: boolean}} */
    const { user, html, stale } = JSON.parse(data);
    if (user !== page.dataset.user) return reload();
    isStale = stale;
    heard();
    const template = document.createElement('template');
    template.innerHTML = html;
    dress(template.content);
    patchChildren(page, template.content);
  });
}

function reload() {
  disconnect();
  location.reload();
}

/**
 * Puts a filter form's fields in the address, so that the view has a link, and follows that view. In a field
 * with `data-enter`, Enter opens the page that the typed text completes.
 * @param {Event} event
 */
function filter(event) {
  const form = event.target instanceof Element && event.target.closest('form.filters');
  if (!(form instanceof HTMLFormElement)) return;
  event.preventDefault();
  const search = form.querySelector('[data-enter]');
  if (event.type === 'submit' && search instanceof HTMLInputElement && search.value.trim()) {
    return location.assign(search.dataset.enter + encodeURIComponent(search.value.trim()));
  }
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
dress(page);
setInterval(showTimes, 1000, page);
connect();
