limits:
  # Try 0, which orders rejects, or break this file, and watch the dashboard's Config page.
  max-items: 5
ledger:
  url: postgres://localhost/orders
  password: not-a-real-one
