# Payments fail for part of each cycle, so that there is a breaker to watch. Set `lasts` to 0s to cure it.
outage:
  every: 60s
  lasts: 12s
