# The keys that act on every route. `keys.txt` holds the requests.
spring.webflux.apiversion.default: "1.1"
spring.webflux.apiversion.use:
  header: X-Version
  query-parameter: version
  media-type-parameter: { "[application/json]": v }
spring.cloud.gateway.server.webflux:
  trusted-proxies: 127\.0\.0\.1
  x-forwarded: { for-append: false, host-enabled: false, proto-enabled: false }
  predicate.host.include-port: false
  set-status.original-status-header-name: X-Was
  loadbalancer.use404: true
  global-filter.adapt-cached-body.enabled: true
  filter:
    local-response-cache: { enabled: true, time-to-live: 10m, request.no-cache-strategy: update-cache-entry }
    remove-hop-by-hop.headers: [X-Hop, Connection, Transfer-Encoding]
    request-size.enabled: false
    secure-headers: { disable: [x-frame-options], referrer-policy: origin }
  routes:
    - { id: many, uri: "${backend}", predicates: [Path=/many/**] }
    - { id: host, uri: "${backend}", predicates: ["Host={sub}.shop.test"], filters: ["SetPath=/{sub}"] }
    - { id: status, uri: "${backend}", predicates: [Path=/status], filters: [SetStatus=202] }
    - { id: secure, uri: "${backend}", predicates: [Path=/secure], filters: [SecureHeaders] }
    - { id: nobody, uri: "lb://nobody", predicates: [Path=/nobody] }
    - { id: old, uri: "no://op", predicates: [Path=/api, Version=1.1], filters: [SetStatus=201] }
    - { id: new, uri: "no://op", predicates: [Path=/api, Version=2+], filters: [SetStatus=202] }
    - id: explained
      uri: ${backend}
      predicates: [Path=/explained]
      filters: [{ name: CircuitBreaker, args: { fallbackUri: "forward:/explanation", statusCodes: [500] } }]
    - id: explained-dead
      uri: ${dead}
      predicates: [Path=/explained-dead]
      filters: [{ name: CircuitBreaker, args: { fallbackUri: "forward:/explanation" } }]
    - id: explanation
      uri: ${backend}
      predicates: [Path=/explanation]
      filters:
        - { name: FallbackHeaders, args: { executionExceptionTypeHeaderName: Cause-Type, rootCauseExceptionTypeHeaderName: Cause-Root } }
        - RemoveRequestHeader=reply-status
