# A scrape configuration for Muster's servers, under the names that deploy/compose gives them. The rules and the Grafana
# dashboard need only the jobs' names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: muster-registry
    # A user with `discover: "*"`. Leave this out where the servers have no users.
    basic_auth: &user
      username: prometheus
      password_file: /run/secrets/muster-password
    static_configs:
      - targets: ["registry-1:8761", "registry-2:8761", "registry-3:8761"]
  - job_name: muster-config
    basic_auth: *user
    static_configs:
      - targets: ["config:8888"]
  - job_name: muster-turbine
    basic_auth: *user
    static_configs:
      - targets: ["turbine:8989"]
  - job_name: muster-gateway
    basic_auth: *user
    static_configs:
      - targets: ["gateway:8081"]
