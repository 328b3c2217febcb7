// @ts-check
// Adds to a rendering what the server leaves to the browser: times in the reader's zone, and labels for a phone.

const full = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'long' });
const day = new Intl.DateTimeFormat(undefined, { month: 'short', day: 'numeric' });
const minute = new Intl.DateTimeFormat(undefined, { timeStyle: 'short', hourCycle: 'h23' });
const second = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });

/**
 * The time of day, after the date unless that is today.
 * @param {Date} time
 */
export function clock(time) {
  const isToday = time.toDateString() === new Date().toDateString();
  return isToday ? second.format(time) : `${day.format(time)}, ${second.format(time)}`;
}

/** @param {Date} time */
function ago(time) {
  const seconds = (Date.now() - time.getTime()) / 1000;
  if (seconds < 5) return 'just now';
  if (seconds < 60) return `${Math.floor(seconds)} s ago`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min ago`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h ago`;
  return `${Math.floor(seconds / 86_400)} days ago`;
}

/** @param {ParentNode} root */
export function showTimes(root) {
  for (const time of root.querySelectorAll('time')) {
    const then = new Date(time.dateTime);
    const text = time.matches('.clock') ? clock(then) : ago(then);
    if (time.textContent !== text) time.textContent = text;
    time.title ||= full.format(then);
  }
}

/** @param {ParentNode} root */
export function dress(root) {
  showTimes(root);
  for (const tick of root.querySelectorAll('[data-tick]')) {
    tick.textContent = minute.format(1000 * Number(tick.getAttribute('data-tick')));
  }
  // A phone shows a row as a block, in which each cell names its column.
  for (const table of root.querySelectorAll('table')) {
    const [head, ...rows] = table.rows;
    for (const cell of rows.flatMap((row) => [...row.cells])) {
      if (cell.cellIndex > 0 && cell.colSpan === 1) cell.dataset.label = head.cells[cell.cellIndex].textContent ?? '';
    }
  }
}
