# Save a change while `muster up --demo` runs, and the storefront uses it at once.
greeting: Welcome to the shop
