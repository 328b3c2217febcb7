# The demo's shopper places an order this often.
shopper:
  pause: 100ms
# When a commit first breaks payments, how long they stay broken, and how long they are then well.
story:
  begins: 10s
  broken: 20s
  healthy: 90s
