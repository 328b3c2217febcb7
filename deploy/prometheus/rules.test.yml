rule_files: [rules.yml]
evaluation_interval: 30s

tests:
  - name: a problem on two nodes is one alert, through a gap and until it has ended
    interval: 30s
    input_series:
      - series: muster_problem_start_time_seconds{instance="a", key="service_down/shop", kind="service_down", severity="critical", service="shop"}
        values: 60 60 stale 60 stale
      - series: muster_problem_start_time_seconds{instance="b", key="service_down/shop", kind="service_down", severity="critical", service="shop"}
        values: 60 60 stale 60 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: MusterProblem
        exp_alerts:
          - exp_labels: { key: service_down/shop, kind: service_down, severity: critical, service: shop }
            exp_annotations:
              summary: "service_down/shop, since 1970-01-01 00:01:00 +0000 UTC. `muster status` has the cause"
      - { eval_time: 3m, alertname: MusterProblem, exp_alerts: [] }

  - name: one node that is down is a warning, and all are critical
    interval: 1m
    input_series:
      - { series: 'up{job="muster-registry", instance="a"}', values: 1 0x10 }
      - { series: 'up{job="shop", instance="c"}', values: 0x10 }
      - { series: 'muster_problems{instance="b", severity="critical"}', values: 0x4 stale }
    alert_rule_test:
      - { eval_time: 2m, alertname: MusterServerDown, exp_alerts: [] }
      - eval_time: 4m
        alertname: MusterServerDown
        exp_alerts:
          - exp_labels: { severity: warning, job: muster-registry, instance: a }
            exp_annotations: { summary: muster-registry at a does not answer }
      - { eval_time: 4m, alertname: MusterRegistryDown, exp_alerts: [] }
      - eval_time: 7m
        alertname: MusterRegistryDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No registry node answers, so new instances are not found and no problem is reported

  - name: suspect instances are a warning only if they stay so, and lost log lines at once
    interval: 1m
    input_series:
      - { series: 'muster_registry_suspect_instances{instance="a"}', values: 9 9 0 4x5 }
      - { series: 'muster_log_lines_lost_total{job="muster-config", instance="a"}', values: 0 0 0 7x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: MusterInstancesUnconfirmed, exp_alerts: [] }
      - eval_time: 7m
        alertname: MusterInstancesUnconfirmed
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: No registry node can confirm that 4 instances are alive }
      - { eval_time: 2m, alertname: MusterLogLinesLost, exp_alerts: [] }
      - eval_time: 4m
        alertname: MusterLogLinesLost
        exp_alerts:
          - exp_labels: { severity: warning, job: muster-config, instance: a }
            exp_annotations:
              summary: muster-config at a drops log lines, since they are not read fast enough
