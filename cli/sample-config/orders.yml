limits:
  max-items: 5
