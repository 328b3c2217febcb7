spring.cloud.gateway.routes:
  - id: calls
    uri: lb://backend
    predicates: ["Path=/hello, /muster.test.v1.Echo/Say"]
    filters:
      - CircuitBreaker=calls
      - { name: Retry, args: { methods: [GET, POST] } }
    metadata: { response-timeout: 3s }
  - id: streams
    uri: lb://backend
    predicates: ["Path=/endless, /muster.test.v1.Echo/Repeat"]
  - id: slow
    uri: lb://backend
    predicates: [Path=/slow]
    filters: [CircuitBreaker=slow]
    metadata: { response-timeout: 3s }
  - { id: hung, uri: "${soak.hung}", predicates: [Path=/hung] }
  - { id: dead, uri: "${soak.dead}", predicates: [Path=/dead] }
  - { id: loop, uri: "${soak.own}", predicates: [Path=/loop] }
