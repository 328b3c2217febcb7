# Alerting rules for Muster. `promtool test rules rules.test.yml` tests them.
groups:
  # What Muster cannot report by itself.
  - name: muster-servers
    rules:
      - alert: MusterRegistryDown
        # A node that is starting has no list of problems yet, and so does not count.
        expr: absent(muster_problems)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No registry node answers, so new instances are not found and no problem is reported
      - alert: MusterServerDown
        expr: up{job=~"muster-.+"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer"
      - alert: MusterInstancesUnconfirmed
        expr: max(muster_registry_suspect_instances) > 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "No registry node can confirm that {{ $value }} instances are alive"
      - alert: MusterLogLinesLost
        expr: increase(muster_log_lines_lost_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} drops log lines, since they are not read fast enough"

  # One alert for each of the registry's problems. Leave this group out if the registry sends its own alerts.
  - name: muster-problems
    rules:
      - alert: MusterProblem
        # Every node has every problem. Looking back bridges the gaps of one that flaps, and of a node that restarts.
        expr: max by (key, kind, severity, service) (max_over_time(muster_problem_start_time_seconds[1m]))
        annotations:
          summary: "{{ $labels.key }}, since {{ $value | humanizeTimestamp }}. `muster status` has the cause"
