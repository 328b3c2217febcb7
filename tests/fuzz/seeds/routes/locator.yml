spring.cloud.gateway.discovery.locator:
  enabled: true
  include-expression: "metadata['edge'] == 'true' and !serviceId.startsWith('x')"
  predicates: [{name: Path, args: {pattern: "'/api/' + serviceId.toLowerCase() + '/**'"}}]
