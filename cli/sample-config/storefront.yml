# Save a change while `muster up --demo` runs, and the storefront uses it at once.
greeting: Welcome to the shop

# The demo's shopper places an order this often.
shopper:
  pause: 100ms
