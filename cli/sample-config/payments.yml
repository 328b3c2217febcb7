bank:
  # The bank takes 10 to 40 ms. The demo commits a time that is too short, and later this one again. Any other stops that.
  timeout: 500ms
