// @ts-check
// Shortcuts: `/` goes to the search box, and `g` and a section's first letter to that section.

let previous = '';

document.addEventListener('keydown', (event) => {
  const typing = event.target instanceof Element && event.target.closest('input, select, dialog');
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const search = document.querySelector('input[type=search]');
  if (event.key === '/' && search instanceof HTMLInputElement) {
    event.preventDefault();
    search.focus();
    search.select();
  } else if (previous === 'g') {
    const sections = [...document.querySelectorAll('a')].filter((link) => link.matches('.top nav a'));
    sections.find((link) => link.text.toLowerCase().startsWith(event.key))?.click();
  }
  previous = event.key;
});
