# Every predicate and filter that Spring Cloud Gateway has too. `routes.txt` holds the requests.
muster.gateway.key-resolvers.addressKeyResolver: address
server.compression: { enabled: true, min-response-size: 10 }
resilience4j:
  timelimiter.configs.default.timeout-duration: 30s
  timelimiter.instances.hasty.timeout-duration: 200ms
  circuitbreaker.instances.brittle: { minimum-number-of-calls: 2, wait-duration-in-open-state: 10m }
spring.cloud.gateway.server.webflux:
  trusted-proxies: 127\.0\.0\.1
  filter.local-response-cache.enabled: true
  global-filter.local-response-cache.enabled: false
  default-filters:
    - AddRequestHeader=X-Order, default-1
    - AddRequestHeader=X-Order, default-2
  globalcors.cors-configurations:
    '[/cors/**]':
      allowedOrigins: https://shop.test
      allowedOriginPatterns: https://*.partner.test
      allowedMethods: [GET, PUT]
      allowedHeaders: X-Token
      exposedHeaders: X-Total
      allowCredentials: true
      maxAge: 600
  routes:
    - { id: paths, uri: "${backend}", predicates: ["Path=/many/**,/one/*,/exact,/js/b?*.js,/num/{n:[0-9]+},/cors/**"] }
    - id: variables
      uri: ${backend}
      predicates: ["Path=/user/{id},/rest/{*id}"]
      filters: ["AddRequestHeader=X-Id, is-{id}"]
    - { id: strict, uri: "${backend}", predicates: ["Path=/strict, false"] }
    - { id: later, uri: "${backend}", order: 1, predicates: [Path=/rank/a], filters: [SetPath=/later] }
    - { id: sooner, uri: "${backend}", predicates: [Path=/rank/**], filters: [SetPath=/sooner] }
    - { id: header, uri: "${backend}", predicates: [Path=/header, 'Header=X-Id, \d+'] }
    - { id: has-header, uri: "${backend}", predicates: [Path=/has-header, Header=X-Id] }
    - { id: query, uri: "${backend}", predicates: [Path=/query, "Query=colour, gr.y"] }
    - { id: has-query, uri: "${backend}", predicates: [Path=/has-query, Query=colour] }
    - { id: cookie, uri: "${backend}", predicates: [Path=/cookie, "Cookie=kind, ch.p"] }
    - { id: method, uri: "${backend}", predicates: [Path=/method, "Method=GET,PUT"] }
    - id: host
      uri: ${backend}
      predicates: [Path=/host, "Host={sub}.shop.test,{sub}.*.deep.test"]
      filters: ["SetRequestHeader=X-Sub, {sub}"]
    - { id: hosts, uri: "${backend}", predicates: ["Host=**.all.test"] }
    - { id: near, uri: "${backend}", predicates: [Path=/near, RemoteAddr=127.0.0.5/24] }
    - { id: far, uri: "${backend}", predicates: [Path=/far, "RemoteAddr=127.9.0.0/16,127.8.0.1"] }
    - { id: after, uri: "${backend}", predicates: [Path=/after, "After=2019-09-24T16:30:00+08:00[Asia/Shanghai]"] }
    - { id: before, uri: "${backend}", predicates: [Path=/before, Before=1569313800000] }
    - id: between
      uri: ${backend}
      predicates:
        - Path=/between
        - name: Between
          args: { datetime1: "2019-01-01T00:00:00Z", datetime2: "2999-01-01T00:00:00Z" }
    - { id: light, uri: "${backend}", predicates: [Path=/weight, "Weight=g, 0"], filters: [SetPath=/light] }
    - { id: heavy, uri: "${backend}", predicates: [Path=/weight, "Weight=g, 5"], filters: [SetPath=/heavy] }

    - { id: strip, uri: "${backend}/ignored", predicates: [Path=/strip/**], filters: [StripPrefix=2] }
    - { id: prefix, uri: "${backend}", predicates: [Path=/prefix/**], filters: [PrefixPath=/v1] }
    - { id: set, uri: "${backend}", predicates: ["Path=/set/{x}"], filters: ["SetPath=/to/{x}"] }
    - id: rewrite
      uri: ${backend}
      predicates: [Path=/rewrite/**]
      filters:
        - RewritePath=/rewrite/?(?<rest>.*), /$\{rest}
        - RewritePath=o(\d), $1x
    - { id: look-ahead, uri: "${backend}", predicates: ["Path=/look/{name:^(?!api).*}"] }
    - id: java-syntax
      uri: ${backend}
      predicates: [Path=/java/**, 'Query=q, \p{Lu}[\w&&[^x]]*+\Q.\E(.)\1$']
      filters: ['RewritePath=(?<=/java/)(?i)v(\d), $1', 'RewritePath=z*$, -']
    - id: placeholder-like
      uri: ${backend}
      predicates: [Path=/group/**]
      filters:
        - RewritePath=/group/(?<segment>.*), /g/${segment}
    - id: headers
      uri: ${backend}
      predicates:
        - name: Path
          args: { patterns: [/headers] }
      filters:
        - AddRequestHeader=X-Order, route-1
        - SetRequestHeader=X-Set, new
        - RemoveRequestHeader=X-Gone
        - name: AddResponseHeader
          args: { name: X-Added, value: "a, b" }
        - SetResponseHeader=X-Winner, first
        - SetResponseHeader=X-Winner, second
        - name: RemoveResponseHeader
          args: { _genkey_0: X-Secret }
    - id: parameters
      uri: ${backend}
      predicates: [Path=/parameters]
      filters: [RemoveRequestParameter=drop, "AddRequestParameter=red, blue"]
    - id: dedupe
      uri: ${backend}
      predicates: [Path=/dedupe]
      filters: [DedupeResponseHeader=X-A X-B, "DedupeResponseHeader=X-L, RETAIN_LAST", "DedupeResponseHeader=X-U, RETAIN_UNIQUE"]
    - { id: preserve, uri: "${backend}", predicates: [Path=/preserve], filters: [PreserveHostHeader] }
    - { id: set-host, uri: "${backend}", predicates: [Path=/set-host], filters: [SetRequestHostHeader=inner.test] }
    - { id: status, uri: "${backend}", predicates: [Path=/status], filters: [SetStatus=ACCEPTED] }
    - { id: no-op, uri: "no://op", predicates: [Path=/no-op], filters: [SetStatus=410] }
    - { id: redirect, uri: "no://op", predicates: [Path=/redirect], filters: ["RedirectTo=302, https://shop.test/new"] }
    - id: redirect-query
      uri: no://op
      predicates: [Path=/redirect-query]
      filters: ["RedirectTo=302, https://shop.test/new?a=1#top, true"]
    - { id: if-missing, uri: "${backend}", predicates: [Path=/if-missing], filters: ["AddResponseHeader=X-A, ours, false"] }
    - { id: with-port, uri: "lb://nobody:8088", predicates: [Path=/with-port] }
    - { id: size, uri: "${backend}", predicates: [Path=/size], filters: [{ name: RequestSize, args: { maxSize: 5B } }] }
    - { id: retry, uri: "${backend}", predicates: [Path=/retry], filters: [Retry=2] }
    - { id: retry-once, uri: "${backend}", predicates: [Path=/retry-once], filters: ["Retry=1,CONFLICT,GET,10ms,50ms,2,false"] }
    - id: retry-post
      uri: ${backend}
      predicates: [Path=/retry-post/**]
      filters:
        - { name: Retry, args: { retries: 3, methods: POST, backoff: { firstBackoff: 5ms, factor: 2 } } }
    - id: retry-prefix
      uri: ${backend}
      predicates: [Path=/retry-prefix]
      filters: [Retry=3, PrefixPath=/v1, "AddResponseHeader=X-Once, yes"]
    - id: breaker
      uri: ${backend}
      predicates: [Path=/breaker]
      filters:
        - { name: CircuitBreaker, args: { fallbackUri: "forward:/many/fallback", statusCodes: [500] } }
    - id: dead-with-fallback
      uri: ${dead}
      predicates: [Path=/dead-with-fallback]
      filters:
        - { name: CircuitBreaker, args: { fallbackUri: "forward:/many/fallback" } }
    - id: fallback-template
      uri: ${dead}
      predicates: ["Path=/fallback-template/{*segments}"]
      filters:
        - { name: CircuitBreaker, args: { fallbackUri: "forward:/fell/{segments}" } }
    - { id: fell, uri: "no://op", predicates: ["Path=/fell/a/b,/fell//a/b"], filters: [SetStatus=410] }
    - { id: hasty, uri: "${backend}", predicates: [Path=/hasty], filters: [CircuitBreaker=hasty] }
    - { id: brittle, uri: "${dead}", predicates: [Path=/brittle], filters: [CircuitBreaker=brittle] }
    - id: limit
      uri: ${backend}
      predicates: [Path=/limit]
      filters:
        - name: RequestRateLimiter
          args:
            key-resolver: "#{@addressKeyResolver}"
            redis-rate-limiter: { replenishRate: 1, burstCapacity: 200, requestedTokens: 100 }
    - { id: slow, uri: "${backend}", predicates: [Path=/slow], metadata: { response-timeout: 200, owner: anyone } }
    - { id: dead, uri: "${dead}", predicates: [Path=/dead] }
    - { id: forward, uri: "forward:/many/forwarded", predicates: [Path=/forward] }

    - { id: forwarded-for, uri: "no://op", predicates: [Path=/forwarded-for, XForwardedRemoteAddr=127.7.0.0/16] }
    - id: two-proxies
      uri: no://op
      predicates: [Path=/two-proxies, { name: XForwardedRemoteAddr, args: { sources: 127.7.0.0/16, maxTrustedIndex: 2 } }]
    - { id: foundry, uri: "${backend}", predicates: [Path=/foundry, CloudFoundryRouteService=] }
    - { id: secure, uri: "${backend}", predicates: [Path=/secure], filters: [SecureHeaders] }
    - id: secure-own
      uri: ${backend}
      predicates: [Path=/secure-own]
      filters:
        - name: SecureHeaders
          args: { disable: "x-download-options,Referrer-Policy", enable: permissions-policy, frameOptionsHeaderValue: SAMEORIGIN }
    - id: needless
      uri: ${backend}
      predicates: [Path=/needless]
      filters: [SaveSession, { name: CacheRequestBody, args: { bodyClass: java.lang.String } }]
    - id: more-headers
      uri: ${backend}
      predicates: ["Path=/more-headers/{id}"]
      filters: ["MapRequestHeader=X-From, X-To", "AddRequestHeadersIfNotPresent=X-A:1,X-A:{id},X-B:2"]
    - { id: header-size, uri: "${backend}", predicates: [Path=/header-size], filters: [RequestHeaderSize=30B] }
    - { id: location, uri: "${backend}", predicates: ["Path=/location,/v1/location"], filters: [RewriteLocationResponseHeader] }
    - id: own-location
      uri: ${backend}
      predicates: [Path=/own-location]
      filters: ["RewriteLocationResponseHeader=NEVER_STRIP, X-Next, shop.test:8443, https"]
    - { id: parameter, uri: "${backend}", predicates: [Path=/parameter], filters: ["RewriteRequestParameter=a, new one"] }
    - id: rewrite-header
      uri: ${backend}
      predicates: [Path=/rewrite-header]
      filters: ['RewriteResponseHeader=X-Url, (?<key>password)=[^&]+, $\{key}=***']
    - { id: json, uri: "${backend}", predicates: [Path=/json], filters: ["RemoveJsonAttributesResponseBody=id,key"] }
    - { id: deep-json, uri: "${backend}", predicates: [Path=/deep-json], filters: ["RemoveJsonAttributesResponseBody=id,true"] }
    - { id: set-uri, uri: "no://op", predicates: ["Path=/set-uri/{x}"], filters: ["SetRequestUri=${backend}/to/{x}?own=1"] }
    - { id: header-uri, uri: "${backend}", predicates: [Path=/header-uri], filters: [RequestHeaderToRequestUri=X-To] }
    - id: retry-in-time
      uri: ${backend}
      predicates: [Path=/retry-in-time]
      filters: ["Retry=3,CONFLICT,GET,10ms,50ms,2,false,0.5,10m"]
    - id: retry-too-late
      uri: ${backend}
      predicates: [Path=/retry-too-late]
      filters: [{ name: Retry, args: { timeout: 1s, backoff.firstBackoff: 5s } }]
    - id: resume
      uri: ${dead}
      predicates: [Path=/resume]
      filters: [{ name: CircuitBreaker, args: { resumeWithoutError: true } }]
    - { id: cache, uri: "${backend}", predicates: [Path=/cache/**], filters: ["LocalResponseCache=10m,1MB"] }
