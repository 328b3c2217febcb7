// @ts-check
// Renews a provider's sign-in while a page is open. Only a reply can replace the cookie, and the page's stream has none.

const INTERVAL_MS = 5000;

setInterval(() => {
  // The page's own stream shows when the dashboard is down.
  if (!document.hidden) fetch('session').catch(() => {});
}, INTERVAL_MS);
