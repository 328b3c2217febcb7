// @ts-check
// Confirms an operator's action in its dialog, sends it, and shows how it goes.

const TOAST_MS = 8000;
const toast = /** @type {HTMLElement} */ (document.getElementById('toast'));
let toastTimer = 0;

document.addEventListener('click', ({ target }) => {
  if (!(target instanceof Element)) return;
  const dialog = target.closest('.action')?.querySelector('dialog');
  if (target.matches('[data-opens]')) dialog?.showModal();
  if (target.matches('[data-closes]')) dialog?.close();
});

document.addEventListener('submit', async (event) => {
  const { target: form, submitter } = event;
  if (!(form instanceof HTMLFormElement && form.matches('[data-action]'))) return;
  event.preventDefault();
  const output = /** @type {HTMLOutputElement} */ (form.querySelector('output'));
  submitter?.toggleAttribute('disabled', true);
  output.className = '';
  try {
    toast.textContent = await send(form, (line) => (output.textContent = line));
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => (toast.textContent = ''), TOAST_MS);
    form.closest('dialog')?.close();
    form.reset();
  } catch (error) {
    output.className = 'failure';
    // This is how `fetch` reports a network error.
    const lost = error instanceof TypeError || !(error instanceof Error);
    output.textContent = lost ? 'The dashboard did not answer. Check the result before you try again.' : error.message;
  }
  submitter?.toggleAttribute('disabled', false);
});

/**
 * Reports each line of the answer as it comes, and returns the last.
 * @param {HTMLFormElement} form
 * @param {(line: string) => void} report
 */
async function send(form, report) {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  const response = await fetch('act', { method: 'POST', body: new URLSearchParams(fields) });
  if (!response.ok || !response.body) throw new Error(await response.text());
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = '';
  const lastLine = () => text.trimEnd().split('\n').at(-1) ?? '';
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    text += part.value;
    report(lastLine());
  }
  return lastLine();
}
