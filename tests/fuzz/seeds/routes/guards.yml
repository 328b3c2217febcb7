resilience4j:
  timelimiter.configs.default.timeout-duration: 30s
  circuitbreaker.instances.a: {minimum-number-of-calls: 2, failure-rate-threshold: 50, wait-duration-in-open-state: 10m}
spring.cloud.gateway:
  trusted-proxies: 127\.0\.0\.1
  httpclient.connect-timeout: 100
  default-filters: ["Retry=1,CONFLICT,GET,10ms,50ms,2,false"]
  globalcors.cors-configurations.[/**]: {allowedOriginPatterns: 'https://*.a.test', allowedMethods: [GET], maxAge: 600}
  routes:
  - uri: ws://127.0.0.1:1
    metadata: {response-timeout: 200}
    predicates: [Path=/a]
    filters:
    - {name: CircuitBreaker, args: {name: a, fallbackUri: 'forward:/b', statusCodes: [500]}}
    - {name: RequestRateLimiter, args: {key-resolver: 'header:A', redis-rate-limiter: {replenishRate: 1, burstCapacity: 20, requestedTokens: 10}}}
    - ForwardAuth=lb://auth/check, X-User
