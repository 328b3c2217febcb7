// @ts-check
// Runs before the first paint, so that a page never flashes in the other theme.
(() => {
  const root = document.documentElement;
  const saved = localStorage.getItem('muster-theme');
  if (saved) root.dataset.theme = saved;

  document.addEventListener('click', ({ target }) => {
    if (!(target instanceof Element && target.closest('#theme'))) return;
    const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
    const wanted = (root.dataset.theme ?? system) === 'dark' ? 'light' : 'dark';
    root.dataset.theme = wanted;
    if (wanted === system) localStorage.removeItem('muster-theme');
    else localStorage.setItem('muster-theme', wanted);
  });
})();
