# The demo's shopper places an order this often.
shopper:
  pause: 100ms
