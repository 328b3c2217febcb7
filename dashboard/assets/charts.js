// @ts-check
// Shows a chart's values, and the changes that are marked on it, at the time under the pointer.
import { clock } from './dress.js';

/** How near a mark the pointer must be, in pixels. */
const REACH = 6;
const tip = /** @type {HTMLElement} */ (document.getElementById('tip'));
/** @type {PointerEvent | undefined} */
let pointer;

/**
 * @param {string} name
 * @param {string} className
 * @param {string} text
 */
function element(name, className, text) {
  return Object.assign(document.createElement(name), { className, textContent: text });
}

function show() {
  const frame = pointer && document.elementFromPoint(pointer.clientX, pointer.clientY)?.closest('.chart .frame');
  const chart = frame?.closest('figure');
  tip.hidden = !chart;
  if (!pointer || !frame || !chart) return;
  const [end, span, step] = ['end', 'span', 'step'].map((name) => Number(chart.dataset[name]));
  const box = frame.getBoundingClientRect();
  const secondsPerPixel = span / box.width;
  const time = end - (box.right - pointer.clientX) * secondsPerPixel;
  const age = Math.max(0, Math.round((end - time) / step));

  const lines = [element('b', '', clock(new Date(1000 * (end - age * step))))];
  for (const legend of chart.querySelectorAll('.legend')) {
    const value = legend.getAttribute('data-values')?.split('|').at(-1 - age) || '–';
    lines.push(element('span', legend.className, `${legend.getAttribute('data-name')} ${value}`));
  }
  for (const mark of chart.querySelectorAll('.mark')) {
    const at = Number(mark.getAttribute('data-at'));
    if (Math.abs(Math.min(at, end) - time) > REACH * secondsPerPixel) continue;
    lines.push(element('p', '', `${clock(new Date(1000 * at))} ${mark.getAttribute('aria-label')}`));
  }
  const card = element('div', '', '');
  card.append(...lines);
  tip.replaceChildren(card);
  // The tip itself is the line through the chart, and the card hangs on whichever side has room.
  Object.assign(tip.style, { left: `${pointer.clientX}px`, top: `${box.top}px`, height: `${box.height}px` });
  tip.classList.toggle('leftwards', pointer.clientX > innerWidth / 2);
}

/** @param {PointerEvent} event */
function follow(event) {
  pointer = event;
  show();
}

document.addEventListener('pointermove', follow);
document.addEventListener('pointerdown', follow);
document.addEventListener('scroll', show);
// The chart moves on under a pointer that rests.
setInterval(show, 1000);
