// @ts-check
// Confirms an operator's action in its dialog, and sends it. The page itself shows its progress and its result.

document.addEventListener('click', ({ target }) => {
  if (!(target instanceof Element)) return;
  const dialog = target.closest('.action')?.querySelector('dialog');
  if (target.matches('[data-opens]')) {
    // What was typed or refused the last time is no longer meant.
    dialog?.querySelector('form')?.reset();
    dialog?.showModal();
  }
  if (target.matches('[data-closes]')) dialog?.close();
});

document.addEventListener('submit', async (event) => {
  const { target: form, submitter } = event;
  if (!(form instanceof HTMLFormElement && form.matches('[data-action]'))) return;
  event.preventDefault();
  const output = /** @type {HTMLOutputElement} */ (form.querySelector('output'));
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  submitter?.toggleAttribute('disabled', true);
  try {
    const response = await fetch('act', { method: 'POST', body: new URLSearchParams(fields) });
    if (response.ok) form.closest('dialog')?.close();
    else output.value = await response.text();
  } catch {
    output.value = 'The dashboard did not answer. Check the result before you try again.';
  }
  submitter?.toggleAttribute('disabled', false);
});
